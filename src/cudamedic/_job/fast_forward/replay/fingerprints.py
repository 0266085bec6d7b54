"""Tells quickly whether many objects are the ones that they were, or have been given a hook, and holds none of them."""

import ctypes
from collections.abc import Callable, Iterable
from typing import Any

from torch.utils.hooks import RemovableHandle


def identities(values: Iterable[Any]) -> bytes:
    """The `id` of each. A tuple is an array of those, and copying it is three times as quick as asking for them."""
    held = tuple(values)
    return ctypes.string_at(id(held) + tuple.__basicsize__, len(held) * tuple.__itemsize__)


class HookCheck:
    """Searches some modules or weights for hooks, unless they had none and torch has registered none since.

    Blind spot: a hook that is put straight into one of torch's private dicts.
    """

    def __init__(self) -> None:
        self._clear_at = -1

    def finds_any(self, search: Callable[[], Iterable[Any]]) -> bool:
        registered = RemovableHandle.next_id
        if registered != self._clear_at and not any(search()):
            self._clear_at = registered
        return registered != self._clear_at
