"""Tells how many more batches the job is sure to take from a loader, by reading the loop that takes them.

A batch may be given ahead of its turn only if that turn would come: many jobs stop at `max_steps`.
"""

import ast
import inspect
import math
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from ..._core.source import syntax
from ..._core.source.taint import tests_health
from ..._core.source.variables import name_of
from .. import extensions
from ..fast_forward.jump.stand_ins import plain
from ..probe import frames
from ..probe.loops.iterators import Loops

_MAX_BATCHES_TRIED = 2_000_000
_PLAIN = (int, float, bool, str, type(None))
_CUTS_SHORT = {"islice", "zip", "range", "takewhile"}
_SURE_SHARE = 0.95  # of an extrapolation


class LoopReach:
    """Made in one call of `next`, and asked in a later one: counters are taken to go on as they did in between."""

    def __init__(self, loops: Loops, position: int) -> None:
        self._loops = loops
        self._position = position
        self._values = [_values_in(test, frame) for frame, loop in _running_loop() for test in _exits(loop)]

    def batches_left(self, position: int) -> float:
        """0 if that cannot be told."""
        stack = list(frames.upwards(sys._getframe(1)))
        limits = (limit(frame) for frame in stack for limit in extensions.batch_limits)
        if (known := next((limit for limit in limits if limit is not None), None)) is not None:
            return known
        for frame, loop in _running_loop():
            exits = list(_exits(loop))
            if len(exits) == len(self._values) and position > self._position:
                pairs = zip(exits, self._values, strict=True)
                ends = (_batches_until(test, then, frame, position - self._position) for test, then in pairs)
                return min([self._items_left(frame, loop), *ends])
        return 0

    def _items_left(self, frame: FrameType, node: ast.For | ast.While) -> float:
        if isinstance(node, ast.While):
            return math.inf
        site = frame.f_code.co_filename, node.lineno
        loop = next((loop for loop in reversed(self._loops.running) if loop.site[:2] == site and loop.source_id), None)
        if loop and loop.length is not None:
            return loop.length - loop.position
        calls = (name_of(call.func) for call in ast.walk(node.iter) if isinstance(call, ast.Call))
        return 0 if _CUTS_SHORT.intersection(calls) else math.inf


def _running_loop() -> Iterator[tuple[FrameType, ast.For | ast.While]]:
    """The innermost, if there is one. A generator or an iterator only hands batches on."""
    for frame in frames.outside_torch(sys._getframe(2)):
        code = frame.f_code
        if not code.co_flags & inspect.CO_GENERATOR and code.co_name != "__next__":
            blocks = syntax.enclosing(code.co_filename, frame.f_lineno)
            loops = [block for block in blocks if isinstance(block, (ast.For, ast.While))]
            if loops:
                yield frame, loops[-1]
                return


def _exits(loop: ast.For | ast.While) -> Iterator[ast.expr]:
    """The tests on which it is left."""
    if isinstance(loop, ast.While):
        yield ast.UnaryOp(ast.Not(), loop.test)
    breaks = syntax.breaks(loop)

    def find(block: list[Any], conditions: list[ast.expr]) -> Iterator[ast.expr]:
        for statement in block:
            is_exit = isinstance(statement, ast.Expr) and name_of(getattr(statement.value, "func", statement)) == "exit"
            if isinstance(statement, ast.Return) or statement in breaks or is_exit:
                yield ast.BoolOp(ast.And(), [ast.Constant(True), ast.Constant(True), *conditions])
            elif isinstance(statement, ast.If):
                yield from () if tests_health(statement.test) else find(statement.body, [*conditions, statement.test])
                yield from find(statement.orelse, [*conditions, ast.UnaryOp(ast.Not(), statement.test)])
            elif not isinstance(statement, syntax.FUNCTIONS):
                yield from find(getattr(statement, "body", []), conditions)

    yield from find(loop.body, [])


def _operands(node: ast.AST) -> Iterator[ast.AST]:
    """The variables and the calls, whole."""
    if isinstance(node, (ast.Name, ast.Attribute, ast.Call, ast.Subscript)):
        yield node
    else:
        for child in ast.iter_child_nodes(node):
            yield from _operands(child)


def _values_in(test: ast.expr, frame: FrameType) -> dict[str, Any]:
    names = filter(None, map(syntax.dotted_name, _operands(test)))
    return {name: value for name in names if type(value := plain(frames.look_up(frame, name))) in _PLAIN}


def _batches_until(test: ast.expr, then: dict[str, Any], frame: FrameType, elapsed: int) -> float:
    """Until a test holds. A condition on anything but plain variables is taken to hold at any time."""
    now = _values_in(test, frame)
    parts = test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]
    known = [part for part in parts if all(syntax.dotted_name(each) in now.keys() & then for each in _operands(part))]
    numbers = (name for name, value in now.items() if {type(value), type(then.get(name))} <= {int, float})
    slopes = {name: (now[name] - then[name]) / elapsed for name in numbers if now[name] != then[name]}

    class Extrapolator(ast.NodeTransformer):
        def visit_Name(self, node: ast.AST) -> ast.AST:
            name = syntax.dotted_name(node) or ""
            moved = f" + int({slopes[name]!r} * count)" if name in slopes else ""
            return ast.parse(f"(now[{name!r}]{moved})", mode="eval").body

        visit_Attribute = visit_Name

    source = " and ".join(f"({ast.unparse(part)})" for part in known) or "True"
    holds = eval(f"lambda count: {ast.unparse(Extrapolator().visit(ast.parse(source)))}", {"now": now})
    try:
        first = next(filter(holds, range(_MAX_BATCHES_TRIED if slopes else 1)), None)
    except (ArithmeticError, TypeError):
        return 0
    return _SURE_SHARE * first if first is not None else _MAX_BATCHES_TRIED if slopes else math.inf
