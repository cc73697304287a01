"""Giving each compiled module its own artifact, and checking that the artifact fits."""
