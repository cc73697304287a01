"""Hub models in the cache: copying them in, and fetching them beside vLLM."""
