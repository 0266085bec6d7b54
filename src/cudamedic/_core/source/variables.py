"""Finds what the user's code does with a variable: where it is added to, trimmed, or assigned.

A variable is known by its last name alone, since `self.items` in a class is `buffer.items` outside it.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence

from ..facts import Place
from . import syntax

ADDERS = {"append", "appendleft", "extend", "add", "insert", "update", "setdefault", "push"}
REMOVES = {"pop", "popleft", "popitem", "clear", "remove"}
_LOOPS = (ast.For, ast.While)


def last_name(expression: str) -> str:
    """`losses` for `self.losses['train']`."""
    return re.sub(r"\[.*?\]", "", expression).rpartition(".")[2]


def name_of(node: ast.AST) -> str:
    """The last name in a node. Empty if it is no variable, attribute or item of one."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _statements(files: Iterable[str]) -> Iterator[tuple[str, ast.stmt, list[ast.AST]]]:
    for file in files:
        tree = syntax.parse(file)
        found = [node for node in ast.walk(tree) if isinstance(node, ast.stmt)] if tree else []
        for statement in sorted(found, key=lambda node: node.lineno):
            yield file, statement, list(syntax.own_expressions(statement))


def _statements_that_see(
    files: Iterable[str], variable: str, running: Sequence[Place]
) -> Iterator[tuple[str, ast.stmt, list[ast.AST]]]:
    """Without those of a function that has its own variable of this name. `running` is the stack, if it is known."""
    name = variable.partition("[")[0]
    for file, statement, nodes in _statements(files):
        may_be_another = running and name.isidentifier() and any(name_of(node) == name for node in nodes)
        if not (may_be_another and syntax.is_local_elsewhere(file, statement.lineno, name, running)):
            yield file, statement, nodes


def _calls_method(nodes: list[ast.AST], name: str, methods: set[str]) -> bool:
    called = (node.func for node in nodes if isinstance(node, ast.Call))
    return any(isinstance(f, ast.Attribute) and f.attr in methods and name_of(f.value) == name for f in called)


def _with_context(nodes: list[ast.AST], name: str, context: type) -> list[ast.AST]:
    return [node for node in nodes if isinstance(getattr(node, "ctx", None), context) and name_of(node) == name]


def adding(files: Iterable[str], variable: str, running: Sequence[Place] = ()) -> Place | None:
    """The first line that puts more into a variable."""
    name = last_name(variable)
    for file, statement, nodes in _statements_that_see(files, variable, running):
        stores = _with_context(nodes, name, ast.Store)
        builds_on_itself = isinstance(statement, ast.AugAssign) or _with_context(nodes, name, ast.Load)
        if _calls_method(nodes, name, ADDERS) or (stores and builds_on_itself and not _shortens(statement, name)):
            return syntax.place(file, statement.lineno)
    return None


def _shortens(statement: ast.stmt, name: str) -> bool:
    """`items = items[-100:]`, or `state = state.detach()`."""
    value = statement.value if isinstance(statement, ast.Assign) else None
    if isinstance(value, ast.Subscript):
        return isinstance(value.slice, ast.Slice) and (name_of(value) == name or not name_of(value))
    return value is not None and _calls_method([value], name, {"detach"})


def trimming(files: Iterable[str], variable: str, running: Sequence[Place] = ()) -> Place | None:
    """A line that takes items out of a variable, overwrites them, or starts it afresh in a loop or a method."""
    name = last_name(variable)
    statements = list(_statements_that_see(files, variable, running))
    is_appended_to = any(_calls_method(nodes, name, {"append"}) for _, _, nodes in statements)
    for file, statement, nodes in statements:
        stores = _with_context(nodes, name, ast.Store)
        is_afresh = stores and not isinstance(statement, ast.AugAssign) and not _with_context(nodes, name, ast.Load)
        overwrites = is_appended_to and any(isinstance(store, ast.Subscript) for store in stores)
        if (
            _calls_method(nodes, name, REMOVES)
            or (_with_context(nodes, name, ast.Del) and _repeats(file, statement.lineno))
            or (stores and _shortens(statement, name))
            or ((is_afresh or overwrites) and _repeats(file, statement.lineno))
        ):
            return syntax.place(file, statement.lineno)
    return None


def _repeats(file: str, line: int) -> bool:
    """Whether a line lies in a loop, or in a function that this file does not call just once outside any loop."""
    blocks = syntax.enclosing(file, line)[:-1]
    if any(isinstance(block, _LOOPS) for block in blocks):
        return True
    function = next((block.name for block in reversed(blocks) if isinstance(block, ast.FunctionDef)), "__init__")
    if function == "__init__":
        return False
    calls = [
        Place(file, statement.lineno)
        for _, statement, nodes in _statements([file])
        if any(isinstance(node, ast.Call) and name_of(node.func) == function for node in nodes)
    ]
    return len(calls) != 1 or bool(loops_around(calls[0]))


def is_outside_loop(place: Place, inner: Place) -> bool:
    """Whether `place` lies outside the innermost loop around `inner`, in code that the loop cannot call."""
    blocks, loops = syntax.enclosing(inner.file, inner.line), loops_around(inner)
    functions = [block for block in syntax.enclosing(place.file, place.line) if isinstance(block, ast.FunctionDef)]
    if not loops or not all(function in blocks or function.name == "__init__" for function in functions):
        return False
    return place.file != inner.file or not syntax.spans(loops[-1], place.line)


def is_before_loop(made: Place, stack: Sequence[Place]) -> bool:
    """Whether a line lies outside the innermost loop that is running."""
    return any(is_outside_loop(made, place) for place in list(filter(loops_around, stack))[-1:])


def loops_around(place: Place) -> list[ast.AST]:
    return [block for block in syntax.enclosing(place.file, place.line) if isinstance(block, _LOOPS)]


def carried(where: Place) -> list[str]:
    """The variables that a statement both reads and assigns, or else all that it assigns."""
    statements = syntax.enclosing(where.file, where.line)[-1:]
    nodes = [node for statement in statements for node in syntax.own_expressions(statement)]
    assigned = [name for node in filter(syntax.is_store, nodes) if (name := syntax.dotted_name(node)) and name != "_"]
    return [name for name in assigned if name in syntax.names_at(where.file, where.line)] or assigned
