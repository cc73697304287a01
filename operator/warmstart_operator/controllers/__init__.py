"""What reads the cluster and acts on it."""
