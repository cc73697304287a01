"""vLLM from the outside: its command line, its process and its HTTP API."""
