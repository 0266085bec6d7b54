"""Finds the syntax of an expression that a frame was evaluating."""

import ast

from ..facts.context import Expression
from . import syntax


def nodes_of(expression: Expression) -> list[ast.AST]:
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
