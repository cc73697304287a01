"""The Kubernetes operator. Every module here is private: use `warmstart operator`."""
