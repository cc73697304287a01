"""What runs beside vLLM. It must run in anyone's image, so it needs only the standard library.

Every module here is private: use the `warmstart` command.
"""

__version__ = "0.2.0"
