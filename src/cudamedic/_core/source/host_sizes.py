"""Finds the lines at which the host reads floats from a GPU, works out a size from them, and gives that to a GPU again.

Unlike taint.py it follows only what it knows, so it errs towards no. Blind spots: a way that leads through another
file, and a size that does not simply rise or fall with the floats, as after a softmax on the host.
"""

import ast
import builtins
import contextlib
import enum
import functools
import re
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from . import syntax
from .scopes import Function, Scopes, parameters
from .variables import ADDERS, name_of

_READS = {"item", "tolist", "cpu", "to", "float", "int", "round"}
_KEEPS_NUMBERS = re.compile(
    r"item|tolist|numpy|cpu|cuda|to|detach|float|int|long|astype|round|ceil|floor|abs|exp|sqrt|sigmoid|clip|clamp"
    r"|a?m(ax|in)|mean|any|all|flatten|ravel|squeeze|reshape|(as)?array|(as_)?tensor|from_numpy|cat|concatenate|stack"
    r"|list|zip|enumerate"
)
_SELECTS = {"where", "nonzero", "flatnonzero", "argwhere"}
_TAKES_SIZES = {"range", "arange", "zeros", "ones", "empty", "rand", "randn", "repeat", "expand", "interpolate"}
_RISES_WITH_LEFT = {ast.Gt: 1, ast.GtE: 1, ast.Lt: -1, ast.LtE: -1}


class _Kind(enum.IntEnum):
    NONE = 0
    NUMBER = 1
    MASK = 2
    SIZED = 3


class _Flow(NamedTuple):
    kind: _Kind = _Kind.NONE
    sign: int = 0  # 1 if higher floats make it higher, true or larger

    def turned(self, was: _Kind, kind: _Kind, sign: int = 1) -> "_Flow":
        return _Flow(kind, self.sign * sign) if self.kind == was else self


@functools.cache
def direction(file: str, line: int) -> int:
    """1 if higher floats at this line make some tensor on a GPU larger, -1 if lower ones do, and otherwise 0."""
    tree = syntax.parse(file) if syntax.is_users_file(file) else None
    nodes = (node for each in syntax.enclosing(file, line)[-1:] for node in syntax.own_expressions(each))
    reads = {node for node in nodes if isinstance(node, ast.Call) and name_of(node.func) in _READS}
    with contextlib.suppress(RecursionError):  # a very long expression
        return _Flows(tree, reads).sign if tree and reads else 0
    return 0


class _Use(NamedTuple):
    """A node through which a value may pass on."""

    node: ast.AST
    function: Function | None
    tests: tuple[ast.expr, ...]  # of the branches that it lies in
    mentions: set[Hashable]  # their calls and its own, and the names in them


def _uses(node: ast.AST, function: Function | None, tests: tuple[ast.expr, ...]) -> Iterator[_Use]:
    if isinstance(node, (ast.Assign, ast.For, ast.comprehension, ast.Return, ast.Call)):
        parts = (part for each in (getattr(node, "iter", node), *tests) for part in ast.walk(each))
        yield _Use(node, function, tests, {part if isinstance(part, ast.Call) else name_of(part) for part in parts})
    function = node if isinstance(node, syntax.FUNCTIONS) else function
    for child in ast.iter_child_nodes(node):
        guards = (*tests, node.test) if isinstance(node, ast.If) and child in node.body else tests
        yield from _uses(child, function, guards)


@functools.lru_cache(maxsize=8)
def _outline(tree: ast.Module) -> tuple[Scopes, list[_Use]]:
    return Scopes([tree]), list(_uses(tree, None, ()))


class _Flows:
    def __init__(self, tree: ast.Module, reads: set[ast.Call]) -> None:
        self._reads = reads
        self._scopes, uses = _outline(tree)
        self._held: dict[Hashable, _Flow] = {}
        self._reached: set[Hashable] = {*reads}  # and the names of what is held
        self.sign = 0
        known = None
        while known != self._held and not self.sign:
            known = dict(self._held)
            self._of = functools.cache(self._derive)
            for use in uses:
                if not self._reached.isdisjoint(use.mentions):
                    self._follow(use)

    def _follow(self, use: _Use) -> None:
        node = use.node
        if isinstance(node, ast.Assign):
            self._assign(node.targets, self._of(node.value))
        elif isinstance(node, (ast.For, ast.comprehension)) and (items := self._of(node.iter)).kind != _Kind.SIZED:
            self._assign([node.target], items)
        elif isinstance(node, ast.Return) and node.value and use.function:
            self._add(use.function, use.function.name, self._of(node.value))
        elif isinstance(node, ast.Call):
            self._follow_call(node, self._of_all(use.tests))

    def _follow_call(self, call: ast.Call, test: _Flow) -> None:
        name, given, callees = name_of(call.func), self._of_all(call.args), self._scopes.callees(call)
        owner = call.func.value if isinstance(call.func, ast.Attribute) else None
        if owner and name in ADDERS:
            self._assign([owner], _Flow(_Kind.SIZED, test.sign) if test.kind == _Kind.MASK else given)
        for callee in callees:
            for parameter, argument in zip(parameters(callee), call.args, strict=False):
                self._add((callee, parameter), parameter, self._of(argument))
        is_variable = name_of(owner) == "self" if owner else name not in self._scopes.imported | set(vars(builtins))
        is_upload = name in ("cuda", "to") or any(keyword.arg == "device" for keyword in call.keywords)
        if is_upload or (is_variable and not callees):  # what is called, and is no function, is a layer
            used = self._of(call)
            self.sign = self.sign or (used.sign if used.kind == _Kind.SIZED else 0)

    def _assign(self, targets: Iterable[ast.expr], flow: _Flow) -> None:
        for target in targets:
            if isinstance(target, (ast.Tuple, ast.List)):
                self._assign(target.elts, flow)
            elif not isinstance(target, ast.Subscript):
                self._add(self._scopes.variable(target), name_of(target), flow)

    def _add(self, variable: Hashable, name: str, flow: _Flow) -> None:
        if variable is not None and flow.kind > self._held.get(variable, _Flow()).kind:
            self._held[variable] = flow
            self._reached.add(name)

    def _of_all(self, nodes: Iterable[ast.AST]) -> _Flow:
        return max(map(self._of, nodes), default=_Flow())

    def _derive(self, node: ast.AST) -> _Flow:
        if isinstance(node, ast.Call):
            return max(self._of_call(node), _Flow(_Kind.NUMBER, 1) if node in self._reads else _Flow())
        parts = self._of_all(ast.iter_child_nodes(node))
        if isinstance(node, ast.Attribute) and node.attr in ("shape", "device", "dtype"):
            return _Flow(_Kind.NUMBER, parts.sign) if (node.attr, parts.kind) == ("shape", _Kind.SIZED) else _Flow()
        if isinstance(node, (ast.Name, ast.Attribute)):
            return max(parts, self._held.get(self._scopes.variable(node), _Flow()))
        if isinstance(node, ast.Compare):
            side = _RISES_WITH_LEFT.get(type(node.ops[0]), 0) * (1 if self._of(node.left).kind else -1)
            return _Flow(_Kind.MASK, parts.sign * side) if side and parts.kind == _Kind.NUMBER else _Flow()
        if isinstance(node, ast.Subscript):
            index = self._of(node.slice).turned(_Kind.MASK, _Kind.SIZED)
            return index if index.kind == _Kind.SIZED else self._of(node.value)
        if isinstance(node, ast.Slice):
            is_window = node.lower and self._of(node.lower).kind
            return self._of(node.upper).turned(_Kind.NUMBER, _Kind.SIZED) if node.upper and not is_window else _Flow()
        if isinstance(node, ast.comprehension):
            return max(self._of_all(node.ifs).turned(_Kind.MASK, _Kind.SIZED), self._of(node.iter))
        is_reversed = (
            isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Sub, ast.Div)) and not self._of(node.left).kind
        )
        if (is_reversed or isinstance(node, ast.UnaryOp)) and parts.kind != _Kind.SIZED:
            return _Flow(parts.kind, -parts.sign)
        return parts

    def _of_call(self, call: ast.Call) -> _Flow:
        name, arguments = name_of(call.func), self._of_all([*call.args, *call.keywords])
        given = max(arguments, self._of(call.func.value) if isinstance(call.func, ast.Attribute) else _Flow())
        if callees := self._scopes.callees(call):
            return max(self._held.get(callee, _Flow()) for callee in callees)
        if name in _SELECTS and len(call.args) <= 1:
            return given.turned(_Kind.MASK, _Kind.SIZED)
        if name in _TAKES_SIZES and arguments.kind:
            return arguments.turned(_Kind.NUMBER, _Kind.SIZED)
        if name in ("len", "size"):
            return _Flow(_Kind.NUMBER, given.sign) if given.kind == _Kind.SIZED else _Flow()
        if name in ("sum", "count_nonzero"):
            return _Flow(_Kind.NUMBER, given.sign) if given.kind < _Kind.SIZED and given.kind else _Flow()
        # A loader's batches have their own size.
        is_kept = _KEEPS_NUMBERS.fullmatch(name) or (given.kind == _Kind.SIZED and not name.endswith("Loader"))
        return given if is_kept else _Flow()
