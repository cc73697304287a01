"""Every earlier form of what the agent stores. It is frozen: a change here turns hits to misses."""
