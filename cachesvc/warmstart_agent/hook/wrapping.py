"""Putting code of ours around a function of another package."""

import functools
from collections.abc import Callable
from typing import Any

Stock = Callable[..., Any]


def wrap(owner: Any, name: str) -> Callable[[Stock], None]:
    """The decorated function is called in its place, and is given the stock one first."""

    def install(around: Stock) -> None:
        stock = getattr(owner, name)

        @functools.wraps(stock)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return around(stock, *args, **kwargs)

        setattr(owner, name, wrapper)

    return install
