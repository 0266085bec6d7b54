"""Passes the value of each of the user's expressions through a hook, which notes what kind of thing it is.

Blind spots: annotations, decorators, patterns, functions that a compiler reads, and a DataLoader's workers.
"""

import ast
import itertools
import re
from collections.abc import Callable
from typing import Any

from ...._core.facts.fix_trace import Expression, Span, Value
from ...probe.loops.hook_calls import HOOKS, hook_call

Description = tuple[Any, ...]  # the fields of a `Value`, which is too slow to make for every evaluation

_WATCHED = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp)
_WATCHED_DISPLAYS = (ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.DictComp)
_UNWATCHED_FIELDS = ("annotation", "returns", "decorator_list", "pattern", "bases", "type_params")
_PLAIN = (int, float, bool, str, bytes, type(None))
_ALWAYS_DESCRIBED = 4  # evaluations of an expression that gives plain values
_MAX_VALUES = 6  # of one expression
_MAX_READINGS = 32  # of the numbers in one expression
_UNFILLED = ("empty", "empty_like", "new_empty", "empty_strided")
_LEGACY_MAKER = re.compile(r"(Float|Double|Half|Long|Int|Byte|Bool)?Tensor")
_NUMBERS = ("", "binary", "whole", "fractions")


class _Record:
    __slots__ = ("count", "file", "is_unfilled", "numbers", "span", "time", "values")

    def __init__(self, file: str, span: Span, is_unfilled: bool | None) -> None:
        self.file, self.span, self.is_unfilled = file, span, is_unfilled
        self.count = self.time = 0
        self.values: dict[Description, None] = {}
        self.numbers = ""


class Expressions:
    def __init__(self) -> None:
        self._records: list[_Record] = []
        self._numbers: dict[tuple[str, Span], int] = {}
        self._clock = itertools.count(1)
        # Until torch is imported there is nothing to tell.
        self.describe: Callable[[Any, int], Description] = lambda _value, _number: ("other",)
        self.numbers_in: Callable[[Any], str] = lambda _value: ""
        # Only in a reference run.
        self.note_result: Callable[[int, int, Any], None] = lambda _number, _turn, _value: None
        self.clear: Callable[[Any], None] = lambda _value: None
        self._was_size = False  # the value before this one

    def edit(self, tree: ast.Module, file: str) -> None:
        _Wrapper(lambda node, span: self._number(file, node, span), _imported_names(tree)).visit(tree)

    def _number(self, file: str, node: ast.AST, span: Span) -> int:
        if (file, span) not in self._numbers:
            self._numbers[file, span] = len(self._records)
            self._records.append(_Record(file, span, _is_unfilled(node)))
        return self._numbers[file, span]

    def seen(self, number: int, value: Any) -> Any:
        if number >= len(self._records):  # the code was pickled in another process
            return value
        record = self._records[number]
        record.count += 1
        record.time = next(self._clock)
        if record.is_unfilled or (record.is_unfilled is None and self._was_size):
            self.clear(value)
        self._was_size = type(value).__name__ in ("int", "Size")
        self.note_result(number, record.count, value)
        if type(value) in _PLAIN and record.count > _ALWAYS_DESCRIBED:
            return value
        description = _plain(value) if type(value) in _PLAIN else self.describe(value, number)
        if record.count == 1 or (record.numbers in _NUMBERS[1:-1] and record.count <= _MAX_READINGS):
            record.numbers = max(record.numbers, self.numbers_in(value), key=_NUMBERS.index)
        values = record.values
        values.pop(description, None)
        values[description] = None
        if len(values) > _MAX_VALUES:
            values.pop(list(values)[0], None)  # noqa: RUF015  (a copy, since another thread may be adding to it)
        return value

    def facts(self) -> tuple[Expression, ...]:
        return tuple(
            Expression(
                number,
                record.file,
                record.span,
                record.count,
                record.time,
                values=tuple(Value(*description) for description in list(record.values)),
                numbers=record.numbers,
            )
            for number, record in enumerate(self._records)
            if record.count
        )


def _plain(value: Any) -> Description:
    if type(value) is int:
        return ("number", "", "", 0, False, "", value if value.bit_length() < 64 else None)
    if type(value) is str and (value == "cpu" or value.partition(":")[0] == "cuda"):
        return ("device", value)
    return ("number",) if type(value) is float else ("other",)


def _is_unfilled(node: ast.AST) -> bool | None:
    """Whether it makes a tensor and leaves its elements unset. None for `Tensor(x)`, which does if `x` is a size."""
    if not isinstance(node, ast.Call):
        return False
    called = node.func.args[1] if _is_seen(node.func) else node.func  # type: ignore[attr-defined]
    name = getattr(called, "attr", None) or getattr(called, "id", "")
    if not _LEGACY_MAKER.fullmatch(name) or not node.args:
        return name in _UNFILLED
    first = node.args[0]
    if len(node.args) > 1 or isinstance(first, (ast.Starred, ast.Constant)):
        return True
    return None if _is_seen(first) else False


def _imported_names(tree: ast.AST) -> set[str]:
    """Those of modules. What `from` brings may be anything, such as the project's own `device`."""
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.Import))
    return {(alias.asname or alias.name).partition(".")[0] for node in imports for alias in node.names}


class _Wrapper(ast.NodeTransformer):
    def __init__(self, number: Callable[[ast.AST, Span], int], modules: set[str]) -> None:
        self._number = number
        self._modules = modules

    def generic_visit(self, node: ast.AST) -> ast.AST:
        held_back = {name: getattr(node, name) for name in _UNWATCHED_FIELDS if getattr(node, name, None)}
        for name in held_back:
            setattr(node, name, None)
        super().generic_visit(node)
        vars(node).update(held_back)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        is_compiled = any("jit" in ast.unparse(decorator) for decorator in node.decorator_list)
        return node if is_compiled else self.generic_visit(node)

    def visit(self, node: ast.AST) -> ast.AST:
        is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if not isinstance(node, (*_WATCHED, *_WATCHED_DISPLAYS)) or not is_read or not hasattr(node, "end_col_offset"):
            return super().visit(node)
        root = _root(node.func if isinstance(node, ast.Call) else node)
        if not isinstance(node, ast.Call) and (root == HOOKS or (isinstance(node, ast.Name) and root in self._modules)):
            return node
        self.generic_visit(node)
        if isinstance(node, ast.Call) and node.func.lineno != node.func.end_lineno and _is_seen(node.func):
            node.func = node.func.args[1]  # type: ignore[attr-defined]  # or the call would count as on its first line
        has_slice = isinstance(node, ast.Tuple) and any(isinstance(part, ast.Slice) for part in node.elts)
        is_ours = root == HOOKS or (isinstance(node, ast.IfExp) and _root(node.test) == HOOKS)
        if has_slice or is_ours or node.end_lineno is None or node.end_col_offset is None:
            return node
        number = self._number(node, (node.lineno, node.col_offset, node.end_lineno, node.end_col_offset))
        return hook_call("seen", node, number, node)


def _root(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _is_seen(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and _root(node.func) == HOOKS and getattr(node.func, "attr", "") == "seen"
