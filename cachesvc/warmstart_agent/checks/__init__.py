"""What vLLM needs from the machine, and which lack may have failed a start."""
