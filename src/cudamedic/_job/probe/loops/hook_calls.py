"""Builds the syntax by which rewritten code calls the hooks."""

import ast
import copy
from typing import Any

from ...._core.source.syntax import dotted_name

HOOKS = "__cudamedic__"  # the name of the hooks among the builtins


def hook_at(like: ast.AST, dotted: str) -> ast.expr:
    """`hooks.a.b`. It lies at the start of `like`, since a call is attributed to the line where its name ends."""
    node: ast.expr = ast.Name(HOOKS, ast.Load())
    for attribute in dotted.split("."):
        node = ast.Attribute(node, attribute, ast.Load())
    for part in (part for part in ast.walk(node) if isinstance(part, ast.expr)):
        part.lineno = part.end_lineno = like.lineno  # type: ignore[attr-defined]
        part.col_offset = part.end_col_offset = like.col_offset  # type: ignore[attr-defined]
    return node


def hook_call(name: str, like: ast.AST, *arguments: Any) -> ast.Call:
    values = [value if isinstance(value, ast.expr) else ast.Constant(value) for value in arguments]
    return ast.copy_location(ast.Call(hook_at(like, name), values, []), like)


def if_tracking(tracked: ast.expr, plain: ast.expr) -> ast.expr:
    return ast.copy_location(ast.IfExp(hook_at(plain, "tracker"), tracked, plain), plain)


def call_if_tracking(name: str, like: ast.AST, *arguments: Any) -> ast.expr:
    return if_tracking(hook_call(name, like, *arguments), ast.copy_location(ast.Constant(None), like))


def watched(hook: str, like: ast.AST, value: ast.expr) -> ast.expr:
    """A mere name is written twice, which spares the job a call while nothing watches."""
    if not dotted_name(value):
        return hook_call(hook, like, value)
    hooked = hook_call(hook, like, copy.deepcopy(value))
    return ast.copy_location(ast.IfExp(hook_at(value, "picks"), hooked, value), value)
