"""Helpers that know nothing of entries or of vLLM."""
