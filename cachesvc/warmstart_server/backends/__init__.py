"""Clients of S3, Redis and Kubernetes."""
