"""Certificates and listeners, for the service and the operator. Unlike core, it uses libraries."""
