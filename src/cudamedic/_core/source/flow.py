"""Follows names through the user's source: what a line can influence, what feeds it, and where a variable is read next.

It goes by names alone, so it errs towards yes. It does not see what a library does with a value.
"""

import ast
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar

from ..facts import Place
from . import syntax
from .variables import ADDERS, name_of

T = TypeVar("T")
Flow = tuple[set[str], set[str]]  # if any of the first names is affected, so are all of the second

_MUTATORS = {*ADDERS, "put", "write"}


def follow(starts: Collection[T], step: Callable[[T], Iterable[T]], limit: int | None = None) -> list[T]:
    """These, and all that steps lead to from them: each once, the nearest first, and no more than `limit`."""
    trail, seen = list(starts), set(starts)
    for current in trail:
        new = [each for each in dict.fromkeys(step(current)) if each not in seen]
        seen.update(new)
        trail += new
        if limit and len(trail) >= limit:
            return trail[:limit]
    return trail


def spread(names: set[str], flows: Sequence[Flow]) -> set[str]:
    """These names, and all that they lead to."""
    leads_to: dict[str, set[str]] = defaultdict(set)
    for reads, writes in flows:
        for name in reads:
            leads_to[name] |= writes
    return set(follow(names, leads_to.__getitem__))


def reaches(sources: Iterable[Place], stack: tuple[Place, ...], *, are_loops: bool = False) -> bool:
    """Follows names through assignments, conditions, calls and returns, with no regard for order or scope."""
    sources = list(sources)
    trees = filter(None, map(syntax.parse, {place.file for place in (*sources, *stack)}))
    flows = [flow for tree in trees for flow in _flows(tree, set(), "")]
    affected: set[str] = set()
    for place in sources:
        for statement in syntax.enclosing(place.file, place.line)[-1:]:
            affected |= _left_short(statement) if are_loops else {_at(statement)}
    affected = spread(affected, flows)
    blocks = [block for place in stack[-1:] for block in syntax.enclosing(place.file, place.line)]
    tested = [block for block in blocks[:-1] if isinstance(block, (ast.If, ast.While))]
    return any(_reads(block) & affected for block in (*blocks[-1:], *tested))


def feeding(where: Place) -> list[Place]:
    """A line, then the assignments above it that it depends on, the nearest first."""
    return follow([where], _assignments_read_at, limit=12)


def _assignments_read_at(place: Place) -> Iterator[Place]:
    statements = syntax.enclosing(place.file, place.line)[-1:]
    targets = [statement.target for statement in statements if isinstance(statement, ast.AugAssign)]
    names = [*syntax.names_at(place.file, place.line), *filter(None, map(syntax.dotted_name, targets))]
    return filter(None, (syntax.assignment_before(place.file, place.line - 1, name) for name in names))


def reads_after(tree: ast.Module, line: int, variable: str) -> Iterator[ast.AST]:
    """Where a variable is read below a line, in the same function, until it is given another value."""
    functions = (node for node in ast.walk(tree) if isinstance(node, syntax.FUNCTIONS))
    scope = [tree, *(function for function in functions if syntax.spans(function, line))][-1]
    wanted = ast.parse(f"({variable})", mode="eval").body
    for statement, is_optional in _statements_below(scope, line):
        targets = [node for target in getattr(statement, "targets", ()) for node in ast.walk(target)]
        alike = [node for node in syntax.own_expressions(statement) if _is_same(node, wanted)]
        yield from (node for node in alike if node not in targets and not syntax.is_store(node))
        if not is_optional and any(node in targets and syntax.is_store(node) for node in alike):
            return


def _is_same(node: ast.AST, other: ast.AST) -> bool:
    return type(node) is type(other) and ast.unparse(node) == ast.unparse(other)


def _statements_below(block: ast.AST, line: int) -> Iterator[tuple[ast.AST, bool]]:
    """In order, but for those of inner functions; each with whether it is in a branch that the line is not in."""
    for field in ("body", "handlers", "cases", "orelse", "finalbody"):
        body = getattr(block, field, [])
        is_branch = isinstance(block, ast.If) or field == "orelse"
        is_optional = is_branch and not any(syntax.spans(statement, line) for statement in body)
        for statement in body:
            if getattr(statement, "lineno", 0) > line:
                yield statement, is_optional
            if not isinstance(statement, syntax.FUNCTIONS):
                yield from _statements_below(statement, line)


def _at(statement: ast.AST) -> str:
    """A name for the statement itself, which it counts as reading."""
    return f"<{id(statement)}>"


def _reads(statement: ast.AST) -> set[str]:
    nodes = list(syntax.own_expressions(statement))
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    return names | attributes | {_at(statement)}


def _writes(statement: ast.AST) -> set[str]:
    nodes = list(syntax.own_expressions(statement))
    stored = {name_of(node) for node in nodes if syntax.is_store(node)}
    methods = [node.func for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)]
    return stored | {name_of(method.value) for method in methods if method.attr in _MUTATORS}


def _flows(block: ast.AST, conditions: set[str], function: str) -> Iterator[Flow]:
    """For each statement, the names that it depends on and those that it changes."""
    for statement in ast.iter_child_nodes(block):
        if not isinstance(statement, (ast.stmt, ast.ExceptHandler)):
            continue
        reads = _reads(statement) | conditions
        yield reads, _writes(statement) | ({function} if isinstance(statement, ast.Return) else set())
        for call in syntax.own_expressions(statement):
            if isinstance(call, ast.Call) and (call.args or call.keywords):
                yield reads, {f"{name_of(call.func)}()"}
        if isinstance(statement, ast.FunctionDef):
            yield {f"{statement.name}()"}, {argument.arg for argument in statement.args.args} - {"self"}
            yield from _flows(statement, set(), statement.name)
        else:
            yield from _flows(statement, reads if isinstance(statement, (ast.If, ast.While)) else conditions, function)


def _left_short(loop: ast.AST) -> set[str]:
    """What a loop builds up over its rounds, or sets only in some of them."""
    names: set[str] = set()
    for statement in ast.walk(loop):
        if isinstance(statement, ast.If):
            names.update(*(_writes(inner) for inner in ast.walk(statement) if isinstance(inner, ast.stmt)))
        elif isinstance(statement, (ast.AugAssign, ast.Expr)):
            names |= _writes(statement)
        elif isinstance(statement, ast.Assign):
            is_item = any(isinstance(target, ast.Subscript) for target in statement.targets)
            names |= _writes(statement) if is_item else _writes(statement) & _reads(statement)
    if isinstance(loop, ast.For):  # `x = x.cuda()` builds nothing up
        names -= {node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)}
    return names if names or isinstance(loop, (ast.For, ast.While)) else {_at(loop)}
