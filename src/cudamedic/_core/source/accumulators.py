"""Finds where a number that the job builds up, or a container, goes into a model, an index or a root.

Like host_sizes.py it follows only what it knows. So a sum that is only logged, or handed to a library, has no use here.
"""

import ast
import builtins
import contextlib
import enum
import functools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from . import syntax
from .buildups import JOINS, Buildup, SourceOutline, built_up, is_root, outline_of, wrappings
from .scopes import Function, parameters
from .variables import ADDERS, name_of

_PACKAGES = {"torch", "np", "numpy", "math", "random"}
_KEEPS_NUMBERS = re.compile(
    r"int|float|round|abs|min|max|ceil|floor|sqrt|exp|range|list|tuple|sorted|enumerate|zip|get|setdefault|pop|values"
    r"|rand(int|range)|integers|uniform|choices?|sample|permutation|to|cuda|long|astype|view|reshape|flatten|unsqueeze"
    r"|contiguous|clone|clamp|clip|tolist"
)
_TAKES_ALL = {*JOINS, "tensor", "as_tensor", "array", "asarray", "from_numpy", "LongTensor"}
_ROUNDS = {"int", "round", "floor", "ceil", "long", "astype"}
_MEASURES = {"len", "size", "numel"}
_TAKES_SIZES = re.compile(r"(new_)?(zeros|ones|empty|full)|randn|randperm|eye|repeat|expand|topk")
_NEEDS_POSITIVE = re.compile(r"(math\.)?(sqrt|log(2|10|1p)?)")
_CHECKS_ARGUMENTS = re.compile(r"(torch\.)?(F|nn|distributions)\..*|.*\b(index_\w+|gather|scatter\w*|bernoulli_?)")


class Use(NamedTuple):
    line: int
    container: str  # the name of the one that it indexes, if any
    is_rounded: bool = False
    is_store: bool = False  # it only puts something at that index


class _Flow(enum.IntFlag):
    NONE = 0
    NUMBER = 1
    LEFT = 2  # what is left when it is taken away, which may come to be negative
    ROUNDED = 4  # which may come to be 0
    VALUE = 7
    CONTAINER = 8  # the growing one itself


@functools.cache
def uses(files: frozenset[str], name: str, buildup: Buildup) -> frozenset[Use]:
    """Of any variable or attribute of that name. A number or an array counts only if it is made from its own value."""
    with contextlib.suppress(RecursionError):  # a very long expression
        outline = outline_of(files)
        if buildup is Buildup.OF_NESTING:
            return frozenset(Use(line, "") for line in wrappings(outline, name))
        return _Flows(outline, buildup).uses_of(name)
    return frozenset()


def _has_domain(call: ast.Call) -> bool:
    return bool(_NEEDS_POSITIVE.fullmatch(syntax.dotted_name(call.func) or ""))


class _Flows:
    def __init__(self, outline: SourceOutline, buildup: Buildup) -> None:
        self._outline, self._scopes, self._buildup = outline, outline.scopes, buildup
        self._is_in_array = buildup is Buildup.OF_CONTENTS  # so that a mask is made from it, or a method's result
        self._held: dict[Hashable, _Flow] = defaultdict(lambda: _Flow.NONE)
        self._pending: set[str] = set()  # the names of what has just come to hold more
        self._uses: dict[ast.expr, _Flow] = {}
        self._subscripts: set[ast.Subscript] = set()
        self._targets: set[ast.expr] = set()

    def uses_of(self, name: str) -> frozenset[Use]:
        flow = _Flow.CONTAINER if self._buildup in (Buildup.OF_CONTAINER, Buildup.OF_ARRAY) else _Flow.NUMBER
        self._assign(built_up(self._outline, name, self._buildup), flow)
        while self._pending:
            for node, function in self._outline.steps.get(self._pending.pop(), ()):
                self._follow(node, function)
        self._uses |= {each: _Flow.ROUNDED for each in self._subscripts if not self._of(each.value) & _Flow.CONTAINER}
        uses = self._uses.items()
        return frozenset(
            Use(use.lineno, name_of(use), _Flow.ROUNDED in flow, use in self._targets) for use, flow in uses
        )

    def _follow(self, node: ast.AST, function: Function | None) -> None:
        if isinstance(node, (ast.Assign, ast.AugAssign)):
            self._assign(node.targets if isinstance(node, ast.Assign) else [node.target], self._of(node.value))
            self._targets.update(getattr(node, "targets", ()))
            if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Sub) and self._of(node.target):
                self._assign([node.target], _Flow.LEFT)
        elif isinstance(node, (ast.For, ast.comprehension)):
            self._assign([node.target], self._of(node.iter) & _Flow.VALUE)
        elif isinstance(node, (ast.Return, ast.Yield)) and node.value and function:
            self._add(function, function.name, self._of(node.value))
        elif isinstance(node, ast.Subscript) and self._of(node.slice) & _Flow.VALUE:
            self._subscripts.add(node)
        elif isinstance(node, ast.Call):
            self._follow_call(node)
        elif is_root(node) and self._of(node.left) & _Flow.LEFT:
            self._uses[node] = _Flow.LEFT

    def _follow_call(self, call: ast.Call) -> None:
        name, callees = name_of(call.func), self._scopes.callees(call)
        for callee in callees:
            named = ((each.arg, each.value) for each in call.keywords if each.arg)
            for parameter, argument in (*zip(parameters(callee), call.args, strict=False), *named):
                self._add((callee, parameter), parameter, self._of(argument))
        if not (given := self._of_all([*call.args, *call.keywords]) & _Flow.VALUE):
            return
        if isinstance(call.func, ast.Attribute) and name in ADDERS and not callees:
            self._assign([call.func.value], given)
        elif self._is_models(call) or _TAKES_SIZES.fullmatch(name) or (given & _Flow.LEFT and _has_domain(call)):
            self._uses[call] = given

    def _is_models(self, call: ast.Call) -> bool:
        """What is called, and is no function, is a layer."""
        name, dotted = name_of(call.func), syntax.dotted_name(call.func) or ""
        if _CHECKS_ARGUMENTS.fullmatch(dotted) or dotted.partition(".")[0] in self._outline.from_torch:
            return True
        is_known = self._scopes.callees(call) or name in self._scopes.imported or name in vars(builtins)
        return not is_known and (isinstance(call.func, ast.Name) or name in self._outline.made)

    def _assign(self, targets: Iterable[ast.AST], flow: _Flow) -> None:
        for target in targets:
            if isinstance(target, (ast.Tuple, ast.List)):
                self._assign(target.elts, flow & _Flow.VALUE)
            else:
                self._add(self._scopes.variable(target), name_of(target), flow)

    def _add(self, variable: Hashable, name: str, flow: _Flow) -> None:
        if variable is not None and flow & ~self._held[variable]:
            self._held[variable] |= flow
            self._pending.add(name)

    def _of_all(self, nodes: Iterable[ast.AST]) -> _Flow:
        return functools.reduce(_Flow.__or__, map(self._of, nodes), _Flow.NONE)

    def _of(self, node: ast.AST) -> _Flow:
        if isinstance(node, ast.Call):
            return self._of_call(node)
        if (
            isinstance(node, ast.Attribute)
            and node.attr in ("shape", "size")
            and self._of(node.value) & _Flow.CONTAINER
        ):
            return _Flow.NUMBER
        if isinstance(node, (ast.Name, ast.Attribute)):
            return self._held[self._scopes.variable(node)]
        if isinstance(node, (ast.JoinedStr, ast.Lambda)) or (isinstance(node, ast.Compare) and not self._is_in_array):
            return _Flow.NONE
        if isinstance(node, (ast.keyword, ast.Subscript)):
            return self._of(node.value) & (_Flow.VALUE if isinstance(node, ast.Subscript) else ~_Flow.NONE)
        if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Sub, ast.FloorDiv)):
            given = self._of_all([node.left, node.right]) & _Flow.VALUE
            return given and given | (_Flow.LEFT if isinstance(node.op, ast.Sub) else _Flow.ROUNDED)
        if isinstance(node, (ast.ListComp, ast.GeneratorExp)) and not self._is_in_array:
            return self._of(node.elt) & _Flow.VALUE
        return self._of_all(ast.iter_child_nodes(node)) & _Flow.VALUE

    def _of_call(self, call: ast.Call) -> _Flow:
        name, root = name_of(call.func), (syntax.dotted_name(call.func) or "").partition(".")[0]
        owners = [call.func.value] if isinstance(call.func, ast.Attribute) else []
        given = self._of_all([*owners, *call.args, *call.keywords])
        returned = functools.reduce(_Flow.__or__, (self._held[each] for each in self._scopes.callees(call)), _Flow.NONE)
        if given & _Flow.CONTAINER and (name in _MEASURES or name in _TAKES_ALL):
            return _Flow.NUMBER
        is_method = self._is_in_array and (self._of_all(owners) or name in vars(builtins))
        if not (is_method or name in _TAKES_ALL or root in _PACKAGES or _KEEPS_NUMBERS.fullmatch(name)):
            return returned
        kept = given & _Flow.VALUE
        if kept and name in ("max", "abs"):
            kept = kept & ~_Flow.LEFT | _Flow.NUMBER
        return returned | (kept | _Flow.ROUNDED if kept and name in _ROUNDS else kept)
