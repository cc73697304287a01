"""The resource, and what the state of its Jobs and pods means. No I/O."""
