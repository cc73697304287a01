"""The cache service. Every module here is private: use `warmstart server`."""
