"""A stand-in for vLLM, for tests of process and rollout logic. It starts in a moment."""
