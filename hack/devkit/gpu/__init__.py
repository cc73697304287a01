"""vLLM's CUDA builds: on the null GPU, and on a real one."""
