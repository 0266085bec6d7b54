"""Tells from the user's source whether what one line gives can influence another line.

It goes by names alone, so it errs towards yes. It does not see what a library does with a value.
"""

import ast
from collections.abc import Iterable, Iterator, Sequence

from ..facts import Place
from . import syntax
from .variables import ADDERS, name_of

Flow = tuple[set[str], set[str]]  # if any of the first names is affected, so are all of the second

_MUTATORS = {*ADDERS, "put", "write"}


def spread(names: set[str], flows: Sequence[Flow]) -> set[str]:
    """These names, and all that they lead to."""
    affected = set(names)
    while more := {name for reads, writes in flows if reads & affected for name in writes} - affected:
        affected |= more
    return affected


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
    stored = {name_of(node) for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)}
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
