"""Kubernetes clusters to test on, and the images for them."""
