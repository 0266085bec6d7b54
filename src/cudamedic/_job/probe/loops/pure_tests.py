"""Turns a test in the user's code into a function of its operands, to be tried with a counter's later values.

The function has only what changes nothing: operators, formatting, and functions and methods that are known to be pure.
Any other part is an operand, whose value is kept as the job works it out.
"""

import ast
import re
from collections.abc import Callable

from ...._core.source.syntax import dotted_name
from ...._core.source.variables import name_of

LOOKS_UP = re.compile(r"get|searchsorted|digitize|isin|endswith|startswith")  # as good as a test, wherever it stands

_FUNCTIONS = re.compile(
    r"str|repr|format|hash|int|float|round|abs|len|min|max|any|all|set|list|tuple|sorted|range|(bisect\.)?bisect\w*"
    r"|math\.\w+|(np|numpy)\.(isin|in1d|searchsorted|digitize|interp|any|all|array|log2|log10|sqrt)"
)
_METHODS = re.compile(rf"{LOOKS_UP.pattern}|any|all|sum|count|keys|values|format|zfill|is_integer|bit_count")
_SYNTAX = ast.Constant, ast.JoinedStr, ast.FormattedValue, ast.BinOp, ast.UnaryOp

ReplaceOperand = Callable[[int, ast.expr], ast.expr]


def is_pure(node: ast.expr) -> bool:
    """In itself, whatever its parts are."""
    if isinstance(node, ast.Call):
        is_method = isinstance(node.func, ast.Attribute) and _METHODS.fullmatch(name_of(node.func))
        is_getter = name_of(node.func) == "get" and not node.args  # of a variable, and not of a dict
        return bool(is_method or _is_pure_function(node)) and not (is_getter or _has_star(node.args))
    if isinstance(node, ast.Compare):
        return not any(isinstance(each, (ast.Is, ast.IsNot)) for each in node.ops)
    if isinstance(node, ast.Subscript):  # a key may make an entry
        return isinstance(node.slice, ast.Slice) and not isinstance(node.value, (ast.Name, ast.Attribute))
    return not _has_star(node.elts) if isinstance(node, (ast.List, ast.Tuple, ast.Set)) else isinstance(node, _SYNTAX)


def replace_operands(test: ast.expr, replace: ReplaceOperand) -> int:
    """In place. Gives how many there are."""
    operands = _Operands(replace)
    operands.visit(test)
    return operands.count


def as_function(test: ast.expr) -> ast.Lambda:
    """It is changed in place."""
    count = replace_operands(test, lambda position, like: ast.copy_location(ast.Name(f"_{position}", ast.Load()), like))
    names = [ast.arg(f"_{position}") for position in range(count)]
    return ast.copy_location(ast.Lambda(ast.arguments([], names, None, [], [], None, []), test), test)


def _is_pure_function(call: ast.Call) -> bool:
    return bool(_FUNCTIONS.fullmatch(dotted_name(call.func) or ""))


def _has_star(nodes: list[ast.expr]) -> bool:
    return any(isinstance(each, ast.Starred) for each in nodes)


class _Operands(ast.NodeTransformer):
    def __init__(self, replace: ReplaceOperand) -> None:
        self._replace = replace
        self.count = 0

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.expr) and not (is_pure(node) or isinstance(node, ast.Slice)):
            self.count += 1
            return self._replace(self.count - 1, node)
        if not isinstance(node, ast.Call):
            return self.generic_visit(node)
        if not _is_pure_function(node):
            node.func.value = self.visit(node.func.value)  # type: ignore[attr-defined]
        node.args, node.keywords = list(map(self.visit, node.args)), list(map(self.visit, node.keywords))  # type: ignore[arg-type]
        return node
