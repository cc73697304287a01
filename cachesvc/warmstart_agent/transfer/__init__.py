"""Moving entries between a store and a workspace."""
