"""Finds where what a job builds up, or is given by a library, could make it fail. See number_flows.py."""

import ast
import contextlib
import functools
from collections.abc import Iterator

from . import expressions, syntax
from .buildups import Buildup, SourceOutline, added_to, builds_on, outline_of, wrappings
from .loop_bodies import LoopBody, body_of
from .number_flows import Flows, Use
from .scopes import parameters
from .subjects import Subject, is_set_in, sources
from .syntax import Line
from .variables import REMOVES, name_of

_CLAMPS = {"min", "max", "clip", "clamp", "minimum", "maximum"}


@functools.cache
def uses(files: frozenset[str], site: Line, subject: Subject, *, only_first: bool = False) -> frozenset[Use]:
    with contextlib.suppress(RecursionError):  # a very long expression
        outline, loop = outline_of(files), body_of(files, *site)
        if subject.buildup is Buildup.OF_NESTING:
            return frozenset(Use(line, "") for name in subject.names for line in wrappings(outline, name))
        flows, places = Flows(outline, subject.buildup, loop.nodes, is_confined=False), sources(outline, loop, subject)
        return flows.first_uses_of(places) if only_first else flows.uses_of(places)
    return frozenset()


@functools.cache
def first_change(files: frozenset[str], site: Line, subject: Subject) -> Line | None:
    """The line at which it is built up."""
    with contextlib.suppress(RecursionError):
        outline = outline_of(files)
        return min(map(outline.line_of, sources(outline, body_of(files, *site), subject)), default=None)
    return None


def is_set(files: frozenset[str], site: Line, subject: Subject) -> bool:
    """In the loop."""
    return is_set_in(body_of(files, *site), subject)


@functools.cache
def first_test(files: frozenset[str], site: Line, subject: Subject) -> Line | None:
    """The line at which a loop compares it with a limit."""
    with contextlib.suppress(RecursionError):
        outline, loop = outline_of(files), body_of(files, *site)
        flows = Flows(outline, subject.buildup, loop.nodes, is_confined=False)
        flows.uses_of(sources(outline, loop, subject), until=lambda: flows.tests)
        return min(flows.tests, default=None)
    return None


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
        if not syntax.dotted_name(node.value):  # `self.size = size` only keeps it
            yield name, [node.value] * isinstance(node.value, ast.BinOp)
    elif isinstance(node, ast.Call):
        yield from ((name_of(each), node.args * (name_of(node.func) == "extend")) for each in added_to(node))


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
