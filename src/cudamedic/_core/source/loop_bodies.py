"""Finds all of the user's source that a loop may run, and on what each part of it waits."""

import ast
import functools
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from . import expressions, flow, syntax
from .buildups import added_to, assigned, outline_of
from .scopes import Function, Scopes, bindings, is_accessor, parameters
from .variables import name_of

_PURE = re.compile(r"len|int|float|bool|min|max|abs|round|range|isinstance|(has|get)attr|math\.\w+")
_Tests = tuple[ast.expr, ...]


class LoopBody(NamedTuple):
    nodes: dict[ast.AST, _Tests]  # each with the tests of the branches that lead to it
    targets: set[str]  # of the loop itself
    flows: list[flow.Flow]  # from name to name
    data: set[str]  # the names that follow from a call, and so from data or chance
    stored: set[str]  # the names that it assigns to, or to an item of
    added_to: set[str]

    def is_data(self, node: ast.AST) -> bool:
        return _has_call(node) or not self.data.isdisjoint(expressions.names_in(node))

    def counted(self, counters: Collection[str]) -> set[str]:
        """These names, and those that follow from them and from no data."""
        return {*counters} | (flow.spread({*counters, *self.targets}, self.flows) - self.data)


@functools.lru_cache(maxsize=8)
def body_of(files: frozenset[str], file: str, line: int) -> LoopBody:
    """Any loop may run special methods and properties. A library's may run all that the user's source does not call."""
    outline = outline_of(files)
    loops = [each for each in outline.loops.get(file, ()) if each.lineno == line]
    called = {name_of(node.func) for node in outline.blocks if isinstance(node, ast.Call)}
    methods = [each for each in outline.scopes.methods if each.name not in {*called, "__init__"}]
    accessors = [each for each in outline.scopes.methods if is_accessor(each, "property", "setter")]
    nodes = _reached_from([*outline.scopes.special_methods, *accessors, *(loops or methods)], outline.scopes)
    given = [pair for node in nodes for pair in _given_by(node, files)]
    flows = [({*expressions.names_in(value)}, names) for value, names in given]
    sources = {name for value, names in given if _has_call(value) for name in names}
    called_unseen = outline.scopes.special_methods if loops else methods
    sources.update(name for each in called_unseen for name in parameters(each))
    targets = {name for loop in loops if isinstance(loop, ast.For) for name in expressions.names_in(loop.target)}
    stored = set(map(name_of, filter(syntax.is_store, nodes)))
    filled = {name_of(each) for node in nodes for each in added_to(node)}
    return LoopBody(nodes, targets, flows, flow.spread(sources, flows), stored, filled)


def _reached_from(roots: Iterable[ast.AST], scopes: Scopes) -> dict[ast.AST, _Tests]:
    """Each by the way that has the fewest tests. Those ways are taken first, so that no node is visited twice."""
    pending = deque[tuple[ast.AST, _Tests]]((root, ()) for root in roots)
    nodes: dict[ast.AST, _Tests] = {}
    while pending:
        node, tests = pending.pop()
        if node in nodes:
            continue
        nodes[node] = tests
        callees = _run_by(node, scopes) if isinstance(node, ast.Call) else ()
        for each in (*ast.iter_child_nodes(node), *callees):
            if isinstance(node, (ast.If, ast.IfExp)) and each is not node.test:
                pending.appendleft((each, (*tests, node.test)))
            else:
                pending.append((each, tests))
    return nodes


def _run_by(call: ast.Call, scopes: Scopes) -> list[Function]:
    arguments = (*call.args, *(each.value for each in call.keywords))
    return [*scopes.callees(call), *(each for argument in arguments for each in scopes.passed_as(argument))]


def _given_by(node: ast.AST, files: frozenset[str]) -> Iterator[tuple[ast.AST, set[str]]]:
    """Each value, with the names that get it. The items that a loop runs over count as data."""
    yield from ((value, _bound_by(target)) for target, value in assigned(node))
    if isinstance(node, (ast.For, ast.comprehension)):
        items = node.iter if isinstance(node.iter, ast.Call) else ast.Call(node.iter, [], [])
        yield items, _bound_by(node.target)
    elif isinstance(node, ast.Call):
        for callee in outline_of(files).scopes.callees(node):
            yield from ((value, {name}) for name, value in bindings(callee, node))


def _bound_by(target: ast.expr) -> set[str]:
    return {name_of(each) for each in ast.walk(target) if syntax.is_store(each)} - {""}


def _has_call(node: ast.AST) -> bool:
    calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
    return not all(_PURE.fullmatch(syntax.dotted_name(call.func) or "") for call in calls)
