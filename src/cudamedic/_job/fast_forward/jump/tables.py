"""Reads the schedules in which a job looks its counters up: lists, rows of NumPy's, dicts and sets."""

import ast
import functools
import math
from types import FrameType
from typing import Any

from ...._core.source import syntax
from ...probe import frames
from .traits import is_instance

_MAX_KEYS = 100_000


class Tables:
    def __init__(self) -> None:
        self._extremes: dict[tuple[int, int], list[int]] = {}  # their positions, by a table's id and length

    def next_to_read(self, table: Any, start: int, step: int) -> int:
        """The position of another setting, or else the end. Rates change no path, so only their extremes count."""
        entry, end = table[start], len(table)
        if not isinstance(entry, float):
            return next((at for at in range(start + step, end, step) if not _is_same_setting(entry, table[at])), end)
        if (key := (id(table), end)) not in self._extremes:
            self._extremes[key] = _extremes_in(table if isinstance(table, (list, tuple)) else table.tolist())
        return min((at for at in self._extremes[key] if at > start), default=end)


def is_table(container: Any) -> bool:
    return isinstance(container, (list, tuple)) or (is_instance(container, "numpy", "ndarray") and container.ndim == 1)


def keys_at(frame: FrameType) -> set[int]:
    """Those of the dicts and sets on its line."""
    names, written = _operands_at(frame.f_code.co_filename, frame.f_lineno)
    return set(written).union(*(keys_in(frames.look_up(frame, name)) for name in names))


def keys_in(container: Any) -> set[int]:
    """A subclass may hash its keys to list them, as `OrderedDict` does, and a counter may be among them."""
    kind: Any = next((each for each in (dict, set, frozenset) if issubclass(type(container), each)), None)
    is_readable = kind and kind.__len__(container) <= _MAX_KEYS
    return {key for key in kind.__iter__(container) if type(key) is int} if is_readable else set()


def _extremes_in(entries: Any) -> list[int]:
    """The lowest, the highest, and the first that is no finite float."""
    are_rates = [isinstance(each, float) and math.isfinite(each) for each in entries]
    rates = [at for at, is_rate in enumerate(are_rates) if is_rate]
    ends = [pick(rates, key=entries.__getitem__, default=0) for pick in (min, max)]
    return ends if all(are_rates) else [*ends, are_rates.index(False)]


def _is_same_setting(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and isinstance(one, (int, str)) and one == other)


@functools.cache
def _operands_at(file: str, line: int) -> tuple[list[str], list[int]]:
    """The names on a line, and the integers in its displays."""
    nodes = [node for statement in syntax.enclosing(file, line)[-1:] for node in syntax.own_expressions(statement)]
    keys = [key for node in nodes if isinstance(node, ast.Dict) for key in node.keys]
    keys += [key for node in nodes if isinstance(node, ast.Set) for key in node.elts]
    return syntax.names_at(file, line), [k.value for k in keys if isinstance(k, ast.Constant) and type(k.value) is int]
