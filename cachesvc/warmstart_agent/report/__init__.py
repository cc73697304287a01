"""Making the report of a start, and sending it."""
