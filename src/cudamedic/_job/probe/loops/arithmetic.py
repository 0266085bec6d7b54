"""Sends the user's arithmetic and formatting through the tracker, since C code reads a counter unnoticed."""

import ast
import copy
import re

from ...._core.source.syntax import dotted_name
from .hook_calls import hook_at, hook_call

_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"}
_OPERATORS |= {ast.Mod: "mod", ast.Pow: "pow"}
_FUNCTIONS = re.compile(r"(math|np|numpy)\.\w+|int|float|round|abs|pow|cos|sin|exp|log|sqrt|floor|ceil|str|hash")
_SYNTAX = ast.Name, ast.Attribute, ast.Constant, ast.Load, ast.BinOp, ast.UnaryOp, ast.USub, ast.JoinedStr, *_OPERATORS


def is_arithmetic(node: ast.expr) -> bool:
    """And has a variable in it, as no pattern of `match` may."""
    parts = list(ast.walk(node))
    return all(map(_is_part, parts)) and any(isinstance(part, ast.Name) for part in parts)


def applied(node: ast.expr) -> ast.expr:
    result: ast.expr = _Applier().visit(copy.deepcopy(node))
    return result


def measuring(call: ast.Call) -> ast.expr:
    """What to call in place of `len`."""
    return hook_call("tracker.measuring", call, copy.copy(call.func))


def tracked_within(function: ast.Lambda) -> ast.expr:
    """For one that only the tracker calls."""
    _Finder().visit(function)
    return function


def _is_part(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return bool(_FUNCTIONS.fullmatch(dotted_name(node.func) or ""))
    if isinstance(node, ast.Subscript):
        return isinstance(node.slice, ast.Constant)
    if isinstance(node, ast.FormattedValue):
        return all(isinstance(each, ast.Constant) for each in getattr(node.format_spec, "values", ()))
    return isinstance(node, _SYNTAX)


class _Finder(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, (ast.BinOp, ast.Call)) and is_arithmetic(node):
            return applied(node)
        self.generic_visit(node)
        if isinstance(node, ast.Call) and dotted_name(node.func) == "len":
            node.func = measuring(node)
        return node


class _Applier(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        function = hook_at(node, f"tracker.operators.{_OPERATORS[type(node.op)]}")
        return hook_call("tracker.apply", node, function, node.left, node.right)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        return hook_call("tracker.apply", node, node.func, *node.args)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        template = ast.Constant("".join(map(_in_template, node.values)))
        values = [self.visit(each.value) for each in node.values if isinstance(each, ast.FormattedValue)]
        function = ast.copy_location(ast.Attribute(ast.copy_location(template, node), "format", ast.Load()), node)
        return hook_call("tracker.apply", node, function, *values)


def _in_template(part: ast.expr) -> str:
    if isinstance(part, ast.FormattedValue):
        conversion = "" if part.conversion == -1 else f"!{chr(part.conversion)}"
        return f"{{{conversion}:{''.join(each.value for each in getattr(part.format_spec, 'values', ()))}}}"
    return ast.literal_eval(part).replace("{", "{{").replace("}", "}}")
