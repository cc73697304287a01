"""What is stored or sent, and so must be read by other releases."""
