"""Finds where a number that the job builds up, or the length of a container, goes into a model, an index or a root.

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
from typing import NamedTuple, TypeGuard

from . import expressions, syntax
from .scopes import Function, Scopes, parameters
from .variables import ADDERS, name_of

_PACKAGES = {"torch", "np", "numpy", "math", "random"}
_KEEPS_NUMBERS = re.compile(
    r"int|float|round|abs|min|max|ceil|floor|sqrt|exp|range|list|tuple|sorted|enumerate|zip|get|setdefault|pop|values"
    r"|rand(int|range)|integers|uniform|choices?|sample|permutation|to|cuda|long|astype|view|reshape|flatten|unsqueeze"
    r"|contiguous|clone|clamp|clip|tolist"
)
_JOINS = {"cat", "concat", "concatenate", "stack", "vstack", "hstack"}
_TAKES_ALL = {*_JOINS, "tensor", "as_tensor", "array", "asarray", "from_numpy", "LongTensor"}
_MEASURES = {"len", "size", "numel"}
_TAKES_SIZES = re.compile(r"(new_)?(zeros|ones|empty|full)|randn|randperm|eye|repeat|expand|topk")
_WRAPS = re.compile(r"[A-Z]\w*|chain|partial")
_NEEDS_POSITIVE = re.compile(r"(math\.)?(sqrt|log(2|10|1p)?)")
_CHECKS_ARGUMENTS = re.compile(r"(torch\.)?(F|nn|distributions)\..*|.*\b(index_\w+|gather|scatter\w*|bernoulli_?)")


class Buildup(enum.Enum):
    OF_NUMBER = enum.auto()
    OF_CONTAINER = enum.auto()
    OF_ARRAY = enum.auto()
    OF_NESTING = enum.auto()  # an object is wrapped in another, again and again


class Use(NamedTuple):
    line: int
    container: str  # the name of the one that it indexes, if any


class _Flow(enum.IntFlag):
    NONE = 0
    NUMBER = 1
    LEFT = 2  # what is left when it is taken away, which may come to be negative
    VALUE = 3
    CONTAINER = 4  # the growing one itself


class _Outline(NamedTuple):
    scopes: Scopes
    steps: dict[str, list[tuple[ast.AST, Function | None]]]  # the nodes that a value may pass, by the names in them
    made: set[str]  # the names that are given the result of a call, as a layer is
    from_torch: set[str]
    blocks: dict[ast.AST, ast.AST]  # the innermost loop, function or module around each assignment


@functools.cache
def uses(files: frozenset[str], name: str, buildup: Buildup) -> frozenset[Use]:
    """Of any variable or attribute of that name. A number or an array counts only if it is made from its own value."""
    with contextlib.suppress(RecursionError):  # a very long expression
        outline = _outline(files)
        return _wrappings(outline, name) if buildup is Buildup.OF_NESTING else _Flows(outline).uses_of(name, buildup)
    return frozenset()


@functools.lru_cache(maxsize=1)
def _outline(files: frozenset[str]) -> _Outline:
    trees = [tree for tree in map(syntax.parse, sorted(files)) if tree]
    outline = _Outline(Scopes(trees), defaultdict(list), set(), set(), {})
    pending: list[tuple[ast.AST, Function | None, ast.AST]] = [(tree, None, tree) for tree in trees]
    while pending:
        node, function, block = pending.pop()
        if isinstance(node, (ast.Assign, ast.AugAssign, ast.Return, ast.Yield, ast.Call, ast.Subscript)) or _is_root(
            node
        ):
            for name in set(expressions.names_in(node)):
                outline.steps[name].append((node, function))
        elif isinstance(node, (ast.For, ast.comprehension)):
            for name in set(expressions.names_in(node.iter)):
                outline.steps[name].append((node, function))
        if isinstance(node, ast.Assign):
            outline.made.update(map(name_of, node.targets if isinstance(node.value, ast.Call) else ()))
            outline.blocks[node] = block
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith(("torch.distributions", "torch.nn")):
            outline.from_torch.update(alias.asname or alias.name for alias in node.names)
        inner = node if isinstance(node, syntax.FUNCTIONS) else function
        block = node if isinstance(node, (ast.For, ast.While, *syntax.FUNCTIONS)) else block
        pending += [(child, inner, block) for child in ast.iter_child_nodes(node)]
    return outline


def _wrappings(outline: _Outline, name: str) -> frozenset[Use]:
    """As in `data = ConcatDataset([data, more])`. One that is made afresh in the same loop or function is none."""
    steps = outline.steps.get(name, ())
    assignments = [node for node, _ in steps if isinstance(node, ast.Assign) and name_of(node.targets[0]) == name]
    wrappings = [node for node in assignments if _wraps(node.value, name)]
    afresh = {outline.blocks[node] for node in assignments if node not in wrappings}
    return frozenset(Use(node.lineno, "") for node in wrappings if outline.blocks[node] not in afresh)


def _wraps(value: ast.expr, name: str) -> bool:
    if not isinstance(value, ast.Call) or not _WRAPS.fullmatch(name_of(value.func)):
        return False
    arguments = [*value.args, *(keyword.value for keyword in value.keywords)]
    return any(name_of(each) == name for argument in arguments for each in getattr(argument, "elts", [argument]))


def _is_root(node: ast.AST) -> TypeGuard[ast.BinOp]:
    """Or may be. That of a negative number is complex."""
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow)):
        return False
    return type(getattr(node.right, "value", None)) is not int


def _has_domain(call: ast.Call) -> bool:
    return bool(_NEEDS_POSITIVE.fullmatch(syntax.dotted_name(call.func) or ""))


def _grown_by(node: ast.AST, name: str, buildup: Buildup) -> Iterable[ast.AST]:
    if buildup is Buildup.OF_CONTAINER:
        return ast.walk(node)
    if isinstance(node, ast.AugAssign) and buildup is Buildup.OF_NUMBER:
        return [node.target]
    if not isinstance(node, ast.Assign) or name not in (names := expressions.names_in(node.value)):
        return ()
    return node.targets if buildup is Buildup.OF_NUMBER or {*_JOINS, "append"}.intersection(names) else ()


class _Flows:
    def __init__(self, outline: _Outline) -> None:
        self._outline, self._scopes = outline, outline.scopes
        self._held: dict[Hashable, _Flow] = defaultdict(lambda: _Flow.NONE)
        self._pending: set[str] = set()  # the names of what has just come to hold more
        self._uses: set[ast.expr] = set()
        self._subscripts: set[ast.Subscript] = set()

    def uses_of(self, name: str, buildup: Buildup) -> frozenset[Use]:
        flow = _Flow.NUMBER if buildup is Buildup.OF_NUMBER else _Flow.CONTAINER
        for node, _ in self._outline.steps.get(name, ()):
            self._assign([each for each in _grown_by(node, name, buildup) if name_of(each) == name], flow)
        while self._pending:
            for node, function in self._outline.steps.get(self._pending.pop(), ()):
                self._follow(node, function)
        others = (each for each in self._subscripts if not self._of(each.value) & _Flow.CONTAINER)
        return frozenset(Use(each.lineno, name_of(each)) for each in (*self._uses, *others))

    def _follow(self, node: ast.AST, function: Function | None) -> None:
        if isinstance(node, (ast.Assign, ast.AugAssign)):
            self._assign(node.targets if isinstance(node, ast.Assign) else [node.target], self._of(node.value))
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
        elif _is_root(node) and self._of(node.left) & _Flow.LEFT:
            self._uses.add(node)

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
            self._uses.add(call)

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
        if isinstance(node, (ast.Compare, ast.JoinedStr, ast.Lambda)):
            return _Flow.NONE
        if isinstance(node, (ast.keyword, ast.Subscript)):
            return self._of(node.value) & (_Flow.VALUE if isinstance(node, ast.Subscript) else ~_Flow.NONE)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub):
            return _Flow.VALUE if self._of_all([node.left, node.right]) & _Flow.VALUE else _Flow.NONE
        is_comprehension = isinstance(node, (ast.ListComp, ast.GeneratorExp))
        return self._of_all([node.elt] if is_comprehension else ast.iter_child_nodes(node)) & _Flow.VALUE  # type: ignore[attr-defined]

    def _of_call(self, call: ast.Call) -> _Flow:
        name, root = name_of(call.func), (syntax.dotted_name(call.func) or "").partition(".")[0]
        owners = [call.func.value] if isinstance(call.func, ast.Attribute) else []
        given = self._of_all([*owners, *call.args, *call.keywords])
        returned = functools.reduce(_Flow.__or__, (self._held[each] for each in self._scopes.callees(call)), _Flow.NONE)
        if name in _MEASURES or name in _TAKES_ALL:
            is_kept = given & _Flow.CONTAINER or (name in _TAKES_ALL and given)
            return _Flow.NUMBER if is_kept else _Flow.NONE
        kept = _Flow.NUMBER if name in ("max", "abs") else _Flow.VALUE
        return returned | (given & kept if root in _PACKAGES or _KEEPS_NUMBERS.fullmatch(name) else _Flow.NONE)
