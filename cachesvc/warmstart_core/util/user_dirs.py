"""Where files go when no option says."""

import os
import socket
from pathlib import Path


def user_cache_dir() -> Path:
    return _own_folder("XDG_CACHE_HOME", ".cache")


def user_config_dir() -> Path:
    return _own_folder("XDG_CONFIG_HOME", ".config")


def default_store_folder() -> Path:
    return user_cache_dir() / "store"


def owner_token_file(port: int) -> Path:
    """Of a service on loopback that was given no tokens. Machines may share a home."""
    return user_config_dir() / "tokens" / f"{socket.gethostname()}-{port}"


def _own_folder(variable: str, usual: str) -> Path:
    base = os.environ.get(variable) or os.path.expanduser(f"~/{usual}")
    # expanduser leaves the tilde where a UID has no home; never make a folder named "~".
    return Path(base if os.path.isabs(base) else f"/{usual}") / "warmstart"
