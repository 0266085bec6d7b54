"""Finds where what a job builds up, or is given by a library, could make it fail. See number_flows.py."""

import ast
import contextlib
import functools
from collections.abc import Collection, Iterator

from . import expressions, flow, syntax
from .buildups import Buildup, SourceOutline, builds_on, built_up, is_afresh, outline_of, wrappings
from .loop_bodies import LoopBody, body_of
from .number_flows import Flows, Use
from .scopes import parameters
from .syntax import Line
from .variables import ADDERS, REMOVES, name_of

_CLAMPS = {"min", "max", "clip", "clamp", "minimum", "maximum"}
_REARRANGES = {"sorted", "reversed", "list", "tuple"}


@functools.cache
def uses(files: frozenset[str], site: Line, name: str, buildup: Buildup, *, only_first: bool = False) -> frozenset[Use]:
    """Of any variable or attribute of that name. A number or an array counts only if it is made from its own value."""
    with contextlib.suppress(RecursionError):  # a very long expression
        outline = outline_of(files)
        if buildup is Buildup.OF_NESTING:
            return frozenset(Use(line, "") for line in wrappings(outline, name))
        loop = body_of(files, *site).nodes
        places = built_up(outline, name, buildup) or _fed_back(outline, loop, name, buildup)
        flows = Flows(outline, buildup, loop, is_confined=False)
        return flows.first_uses_of(places) if only_first else flows.uses_of(places)
    return frozenset()


@functools.cache
def first_test(files: frozenset[str], site: Line, name: str, buildup: Buildup) -> Line | None:
    """The line at which a loop compares it with a limit."""
    with contextlib.suppress(RecursionError):
        outline = outline_of(files)
        flows = Flows(outline, buildup, body_of(files, *site).nodes, is_confined=False)
        flows.uses_of(built_up(outline, name, buildup), until=lambda: flows.tests)
        return min(flows.tests, default=None)
    return None


@functools.cache
def changes_items(files: frozenset[str], name: str) -> bool:
    """Whether a container's items may be made from themselves. To sort, copy or cut it leaves each as it is."""
    outline = outline_of(files)
    for node, function in outline.steps.get(name, ()):
        if isinstance(node, ast.Call) and name_of(node.func) in ADDERS:
            added = {each for argument in node.args for each in expressions.names_in(argument)}
            if not added.isdisjoint(flow.follow([name], functools.partial(_assigned_from, outline, function))):
                return True
        if isinstance(node, (ast.Assign, ast.AugAssign)):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            own = [each for each in targets if name_of(each) == name]
            if own and (any(isinstance(x, ast.Subscript) for x in own) or not _only_rearranges(node.value, name)):
                return True
    return False


def _assigned_from(outline: SourceOutline, function: ast.AST | None, name: str) -> Iterator[str]:
    for node, within in outline.steps.get(name, ()):
        if within is function and isinstance(node, ast.Assign) and name in expressions.names_in(node.value):
            yield from (name_of(each) for target in node.targets for each in getattr(target, "elts", [target]))


def _only_rearranges(value: ast.expr, name: str) -> bool:
    """Or lists other items."""
    if isinstance(value, ast.Subscript):
        return isinstance(value.slice, ast.Slice) and _only_rearranges(value.value, name)
    if isinstance(value, ast.Call) and name_of(value.func) in _REARRANGES and value.args:
        return _only_rearranges(value.args[0], name)
    if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add):
        return _only_rearranges(value.left, name) and _only_rearranges(value.right, name)
    return name not in expressions.names_in(value) if isinstance(value, ast.List) else name_of(value) == name


def _fed_back(outline: SourceOutline, loop: Collection[ast.AST], name: str, buildup: Buildup) -> list[ast.AST]:
    """By way of other variables, as in `state = pool[ids]`, `state = state + noise`, `pool[ids] = state`."""
    if buildup not in (Buildup.OF_NUMBER, Buildup.OF_CONTENTS):
        return []
    assignments = (node for node, _ in outline.steps.get(name, ()) if isinstance(node, ast.Assign) and node in loop)
    stores = [(node, each) for node in assignments for each in node.targets if name_of(each) == name]
    if buildup is Buildup.OF_CONTENTS:
        stores = [(node, each) for node, each in stores if isinstance(each, ast.Subscript)]
        stores = [(node, each) for node, each in stores if not is_afresh(outline, node, each)]
    found: list[ast.AST] = []
    for node, target in stores:
        flows = Flows(outline, buildup, loop, is_confined=True)
        flows.uses_of([target], until=functools.partial(flows.assignments.__contains__, node))
        found += [target] * (node in flows.assignments)
    return found


@functools.cache
def first_use_in_loop(files: frozenset[str], site: Line, names: frozenset[str]) -> Line | None:
    """The line, for anything that comes out of the arrays or objects of these names."""
    with contextlib.suppress(RecursionError):
        nodes = body_of(files, *site).nodes
        named = [node for node in nodes if isinstance(node, (ast.Name, ast.Attribute)) and name_of(node) in names]
        found = Flows(outline_of(files), Buildup.OF_CONTENTS, nodes, is_confined=True).first_uses_of_objects(named)
        return min((use.line for use in found), default=None)
    return None


@functools.cache
def is_buffer(files: frozenset[str], site: Line, name: str) -> bool:
    """Whether a loop both writes to an array of that name and uses what it holds."""
    stores = (node for node in body_of(files, *site).nodes if isinstance(node, ast.Subscript) and syntax.is_store(node))
    return name in map(name_of, stores) and first_use_in_loop(files, site, frozenset([name])) is not None


@functools.cache
def moved_by_data(files: frozenset[str], site: Line, counters: frozenset[str]) -> dict[str, Line]:
    """What a loop may add to at any time, each with that line: data or chance say when, and no counter does.

    Left out is what it also clamps, empties or sets afresh, and what stops itself, as `if size < most` does.
    """
    body, outline, found = body_of(files, *site), outline_of(files), dict[str, Line]()
    counted = body.counted(counters)
    for node, tests in body.nodes.items():
        tested = {name for test in tests for name in expressions.names_in(test)}
        for name, amount in _added_by(outline, node) if tested.isdisjoint(counted) else ():
            is_by_data = name not in tested and any(map(body.is_data, (*tests, *amount)))
            if is_by_data and not _is_forgotten(outline, node, name, site[1]):
                found[name] = outline.line_of(node)
    return {name: line for name, line in found.items() if not _is_set_back(outline, body, name)}


def _added_by(outline: SourceOutline, node: ast.AST) -> Iterator[tuple[str, list[ast.expr]]]:
    """Each name, with the amount if that may be none."""
    if isinstance(node, ast.AugAssign):
        yield name_of(node.target), [node.value]
    elif isinstance(node, ast.Assign) and builds_on(outline, node, node.value, name := name_of(node.targets[0])):
        yield name, [node.value] * isinstance(node.value, ast.BinOp)
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in ADDERS:
        yield name_of(node.func.value), node.args * (node.func.attr == "extend")


def _is_forgotten(outline: SourceOutline, node: ast.AST, name: str, loop_line: int) -> bool:
    """Whether it changes only a variable of a function that the loop calls, which ends with that call."""
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    function = next((within for each, within in outline.steps[name] if each is node), None)
    if function is None or syntax.spans(function, loop_line) or not isinstance(target, ast.Name):
        return False
    may_be_in_place = isinstance(node, ast.AugAssign) and name in parameters(function)
    outlasts = may_be_in_place or any(isinstance(each, (ast.Yield, ast.YieldFrom)) for each in ast.walk(function))
    return not outlasts and outline.scopes.variable(target) == (function, name)


def _is_set_back(outline: SourceOutline, body: LoopBody, name: str) -> bool:
    for node in (each for each, _ in outline.steps.get(name, ()) if each in body.nodes):
        if isinstance(node, ast.Assign) and any(name_of(x) == name and syntax.is_store(x) for x in ast.walk(node)):
            is_clamped = not _CLAMPS.isdisjoint(expressions.names_in(node.value))
            if is_clamped or not builds_on(outline, node, node.value, name):
                return True
        method = getattr(node, "func", None)
        if isinstance(method, ast.Attribute) and method.attr in REMOVES and name_of(method.value) == name:
            return True
    return False
