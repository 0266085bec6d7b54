"""Tells which iterables never end, and lets a loop jump over those that `zip` or `islice` cuts short."""

import ast
import inspect
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, GeneratorType
from typing import Any

from ...._core.source import syntax
from ...._core.source.variables import name_of

RELAYS_ERRORS = True  # see _core/patching.py

MAX_ITEMS_TO_DRAIN = 50_000_000  # of a progress bar, which cannot be moved on in any other way


class Counted:
    """`zip` of one range, which may lie in a progress bar, and of endless streams."""

    def __init__(self, parts: Sequence[Any], at: int, *, gives_number: bool) -> None:
        iterators = [*map(iter, parts)]
        self.range: range = within_bar(parts[at])
        self.numbers = iterators[at]
        self.streams = (*parts[:at], *parts[at + 1 :])
        self.number_at = at if gives_number else None  # in each item
        items = zip(*iterators, strict=False)
        self._items: Iterator[Any] = items if gives_number else map(operator.itemgetter(1), items)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._items)


def cut_short(function: Callable[..., Any], *args: Any) -> Any:
    """`zip` or `islice`, as the head of a loop calls it."""
    is_slice = function is itertools.islice and len(args) == 2 and isinstance(args[1], int) and args[1] >= 0
    parts = (range(args[1]), args[0]) if is_slice else args if function is zip else ()
    ending = [at for at, part in enumerate(parts) if not is_endless(part) or isinstance(part, itertools.count)]
    numbers = within_bar(parts[ending[0]]) if len(ending) == 1 else None
    if isinstance(numbers, range) and not numbers[MAX_ITEMS_TO_DRAIN:]:
        return Counted(parts, ending[0], gives_number=not is_slice)
    return function(*args)


def within_bar(items: Any) -> Any:
    return items.iterable if any(base.__name__ == "tqdm" for base in type(items).__mro__) else items


def is_endless(items: Any) -> bool:
    if isinstance(items, itertools.repeat):
        return "," not in repr(items)
    is_built_in = isinstance(items, (itertools.count, itertools.cycle))
    return is_built_in or is_endless_generator(items) or is_endless_stream(items)


def is_endless_stream(loader: Any) -> bool:
    """Whether it is a DataLoader over an iterable dataset that never ends."""
    is_loader = any(base.__name__ == "DataLoader" for base in type(loader).__mro__)
    dataset = getattr(loader, "__dict__", {}).get("dataset") if is_loader else None
    code = getattr(getattr(type(dataset), "__iter__", None), "__code__", None)
    return code is not None and _never_ends(code)


def is_endless_generator(items: Any) -> bool:
    """Whether it has a `while True` at its top level, which nothing leaves."""
    if not isinstance(items, GeneratorType) or inspect.getgeneratorstate(items) == inspect.GEN_CLOSED:
        return False
    return _never_ends(items.gi_code)


def _never_ends(code: CodeType) -> bool:
    lines = [line for _, _, line in code.co_lines() if line]
    blocks = syntax.enclosing(code.co_filename, max(lines))
    functions = [block for block in blocks if isinstance(block, ast.FunctionDef) and block.name == code.co_name]
    for last in (function.body[-1] for function in functions[-1:]):
        items = last.iter if isinstance(last, ast.For) else getattr(last, "value", None)
        items = items.value if isinstance(items, ast.YieldFrom) else items
        is_forever = isinstance(items, ast.Call) and name_of(items.func) in ("count", "cycle")
        return (is_forever or isinstance(last, ast.While)) and not (
            isinstance(last, (ast.For, ast.While)) and can_leave(last)
        )
    return False


def can_leave(loop: ast.For | ast.While) -> bool:
    """Other than by running out of items."""
    if isinstance(loop, ast.While) and not (isinstance(loop.test, ast.Constant) and loop.test.value):
        return True
    calls = (syntax.dotted_name(node.func) or "" for node in ast.walk(loop) if isinstance(node, ast.Call))
    is_ended = any(isinstance(node, (ast.Return, ast.Raise)) for node in ast.walk(loop))
    return is_ended or bool(syntax.breaks(loop)) or any(name.endswith(("exit", "quit")) for name in calls)
