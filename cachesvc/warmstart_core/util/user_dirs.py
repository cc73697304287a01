"""Where files go when no option says."""

import os
from pathlib import Path


def user_cache_dir() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    # expanduser leaves the tilde where a UID has no home; never make a folder named "~".
    return Path(base if os.path.isabs(base) else "/.cache") / "warmstart"


def default_store_folder() -> Path:
    return user_cache_dir() / "store"
