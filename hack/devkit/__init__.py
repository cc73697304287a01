"""What the demo, the benchmark and the tests share. It is not part of the package."""
