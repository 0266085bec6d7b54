"""Goes again the way that a survey went, to tell whether each object still refers to the very ones that it did.

It holds none of them, but for the namespaces of Python's modules.
"""

import ctypes
import functools
import gc
import itertools
import os
from array import array
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from torch import nn

from .fingerprints import identities
from .reachable import StateSurvey, UnreadableError

_LIBRARY = os.path.join(os.path.dirname(__file__), "libcudamedic_route.so")  # from csrc/route.c


@functools.cache
def _follow_in_c() -> Callable[..., int] | None:
    """None where it was not built."""
    try:
        function = ctypes.PyDLL(_LIBRARY).cudamedic_follow
    except OSError:
        return None
    function.argtypes = (ctypes.py_object, *(ctypes.c_char_p, ctypes.c_size_t) * 4)
    return function


class Route:
    def __init__(self, model: nn.Module, survey: StateSurvey, wanted: list[Any]) -> None:
        """Raises UnreadableError if the survey has not found all that is wanted."""
        self._namespaces = [namespace for namespace, _ in survey.variables]
        self._names = [name for _, name in survey.variables]
        self._readers = survey.readers
        found = self._roots(model)
        for holders in survey.holders:
            found += gc.get_referents(*holders)
        first_positions = dict(zip(map(id, reversed(found)), itertools.count(len(found) - 1, -1)))
        try:
            self._stages = [[first_positions[id(each)] for each in holders] for holders in survey.holders]
            self._wanted = [first_positions[id(each)] for each in wanted]
        except KeyError:  # a wrapper has a registry of its own kind, or another thread is at work
            raise UnreadableError from None
        self._expected = identities(found)
        self._arguments: list[Any] = [self._expected, len(found)]
        full, empty = array("L"), array("L")  # most are a layer's dicts of hooks, whose size is quicker to ask
        for position in itertools.chain(*self._stages):
            holder = found[position]
            is_empty = type(holder) in (dict, OrderedDict) and not holder and not gc.get_referents(holder)
            (empty if is_empty else full).append(position)
        for positions in (full, empty, array("L", self._wanted)):
            self._arguments += positions.tobytes(), len(positions)

    def _roots(self, model: nn.Module) -> list[Any]:
        roots = [model, *map(dict.get, self._namespaces, self._names)]
        for read in self._readers:
            roots.append(read())
        return roots

    def follow(self, model: nn.Module) -> list[Any] | None:
        """The objects that are wanted, or None if anything has changed."""
        found = self._roots(model)
        if follow_in_c := _follow_in_c():
            root_count = len(found)
            return found[root_count:] if follow_in_c(found, *self._arguments) else None
        try:
            for holders in self._stages:
                found += gc.get_referents(*map(found.__getitem__, holders))
        except IndexError:
            return None
        return list(map(found.__getitem__, self._wanted)) if identities(found) == self._expected else None
