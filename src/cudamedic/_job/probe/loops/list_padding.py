"""Keeps a cut loop's lists at their true length, since later code counts on it: `plt.plot(range(epochs), losses)`.

A list that has grown by the same number of items in each round gets the last round's items again for each round that
is skipped. Counters, and lists that the loop's own text does not name, stay short.
"""

import ast
import functools
import inspect
import itertools
import sys
from typing import Any

from ...._core.source import syntax
from .. import frames

_MAX_ITEMS = 2_000_000
_MAX_HOST_BYTES = 1 << 30


@functools.cache
def _names_grown(file: str, line: int) -> list[str]:
    loops = [node for node in syntax.enclosing(file, line)[-1:] if isinstance(node, (ast.For, ast.While))]
    targets: list[ast.AST] = []
    for node in itertools.chain.from_iterable(map(ast.walk, loops)):
        if isinstance(node, ast.AugAssign):
            targets.append(node.target)
        elif isinstance(node, ast.Attribute) and node.attr in ("append", "extend"):
            targets.append(node.value)
    owners = (target.value if isinstance(target, ast.Subscript) else target for target in targets)
    return list(dict.fromkeys(filter(None, map(syntax.dotted_name, owners))))


def _lists() -> dict[Any, list[Any]]:
    """The lists that the user's loop, which is now asking for its next round, adds to."""
    for frame in frames.upwards(sys._getframe()):
        if frames.is_users[frame.f_code.co_filename] and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            found: dict[Any, list[Any]] = {}
            for name in _names_grown(frame.f_code.co_filename, frame.f_lineno):
                value = frames.look_up(frame, name)
                members = value.items() if isinstance(value, dict) else [(None, value)]
                found |= {(name, key): member for key, member in members if type(member) is list}
            return found
    return {}


def lengths() -> dict[Any, int]:
    return {key: len(items) for key, items in _lists().items()}


def pad(earlier_lengths: list[dict[Any, int]], skipped_rounds: int) -> None:
    """`earlier_lengths` are those after each of the last rounds, the latest included."""
    for key, items in {id(items): (key, items) for key, items in _lists().items()}.values():
        gains = {after.get(key, 0) - before.get(key, 0) for before, after in itertools.pairwise(earlier_lengths)}
        gain = gains.pop() if len(gains) == 1 else 0
        if 0 < gain * skipped_rounds <= _MAX_ITEMS:
            last_round = items[-gain:]
            if sum(map(_host_bytes, last_round)) * skipped_rounds <= _MAX_HOST_BYTES:
                items += last_round * skipped_rounds


def _host_bytes(item: Any) -> int:
    """What an array would add to the list's concatenation."""
    is_array = type(item).__name__ in ("ndarray", "Tensor")
    return int(item.nbytes) if is_array and not getattr(item, "is_cuda", False) else 0
