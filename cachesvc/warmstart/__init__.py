"""Warmstart's Python interface. All else is private: use the `warmstart` command."""

import os
from collections.abc import Sequence

__all__ = ["enable"]


def enable(**options: str | float | bool | os.PathLike[str] | Sequence[str] | None) -> bool:
    """Cache the vLLM engines that this process makes from now on. Returns whether it will.

    The keywords are the options of `warmstart run`, as in `enable(cache="/shared/warmstart")`.
    Raises TypeError for an unknown one, and ValueError for a bad value. Trouble with the cache is
    never an error. Once it has returned True, further calls change nothing.
    """
    from warmstart_agent.commands.options import variables_for_run
    from warmstart_agent.hook import find

    return find.enable(variables_for_run(options))
