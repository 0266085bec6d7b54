"""Tells whether an object wraps the one whose place it has taken, as after `env = Noisy(env)`."""

import gc
from types import FunctionType, ModuleType
from typing import Any

_MAX_STEPS = 4  # as from a layer to its attributes, their `_modules`, and a child
_MAX_OBJECTS = 2000  # at one step


def holds(wrapper: Any, identity: float) -> bool:
    reached = [wrapper]
    for _ in range(_MAX_STEPS):
        reached = [part for each in reached for part in _parts_of(each)[:_MAX_OBJECTS]][:_MAX_OBJECTS]
        if any(id(each) == identity for each in reached):
            return True
    return False


def _parts_of(value: Any) -> list[Any]:
    """Classes and globals lead everywhere."""
    if type(value) is FunctionType:
        return [value.__closure__, value.__defaults__, value.__kwdefaults__]
    return [] if issubclass(type(value), (type, ModuleType)) else gc.get_referents(value)
