"""Talking to Kubernetes: requests, watches and the queue of work."""
