"""Wraps a function or a method of torch, or of another library, for the life of the process."""

import functools
from collections.abc import Callable
from typing import Any


def replace(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """`replacement` gets the original, and then the arguments of the call."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    setattr(owner, name, wrapper)


def after(owner: Any, name: str, callback: Callable[..., Any]) -> None:
    """`callback` gets the arguments of each call that returns."""

    def call_both(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        callback(*args, **kwargs)
        return result

    replace(owner, name, call_both)
