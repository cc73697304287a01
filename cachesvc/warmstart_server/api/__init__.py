"""The HTTP routes. docs/reference/api.md lists them."""
