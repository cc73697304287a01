"""What the agent, the service and the operator share. It needs only the standard library.

Every module here is private: use the `warmstart` command.
"""
