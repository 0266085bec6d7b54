"""Finds the syntax of an expression that a frame was evaluating."""

import ast
import re

from ..facts.context import RunningExpression
from . import syntax
from .variables import name_of

RECORD = re.compile(r"(?i)best|lowest|highest|(^|_)(min|max)_|_(min|max)$")  # in the name of the best value so far


def nodes_of(expression: RunningExpression) -> list[ast.AST]:
    """The one node, or else all the expressions of its statement: Python 3.10 knows only the line."""
    statements = syntax.enclosing(expression.file, expression.line)[-1:]
    nodes = [node for each in statements for node in syntax.own_expressions(each) if isinstance(node, ast.expr)]
    ending = [node for node in nodes if (node.end_lineno, node.end_col_offset) == expression.end]
    exact = [node for node in ending if (node.lineno, node.col_offset) == expression.start]
    # The call of a method that is spread over lines is said to start at the method's name.
    calls = [node for node in ending if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)]
    if found := exact[:1] or calls[-1:]:
        return list(found)
    children = (child for each in statements for child in ast.iter_child_nodes(each))
    return [child for child in children if not isinstance(child, (ast.stmt, ast.ExceptHandler))]


def names_in(node: ast.AST) -> list[str]:
    """Its variables, attributes and strings. Of a statement, not those in the blocks that it holds."""
    parts = syntax.own_expressions(node) if isinstance(node, ast.stmt) else ast.walk(node)
    found = (getattr(part, field, None) for part in parts for field in ("id", "attr", "value"))
    return [name for name in found if isinstance(name, str)]


def keeps_record(block: list[ast.stmt]) -> bool:
    """Whether it assigns the best value so far."""
    nodes = (node for statement in block for node in ast.walk(statement))
    return any(syntax.is_store(node) and RECORD.search(name_of(node)) for node in nodes)
