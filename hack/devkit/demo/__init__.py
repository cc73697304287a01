"""The demo, on this machine or on a cluster."""
