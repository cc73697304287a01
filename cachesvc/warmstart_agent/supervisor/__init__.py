"""Running one vLLM: start it, watch it, recover from a failure, and judge the outcome."""
