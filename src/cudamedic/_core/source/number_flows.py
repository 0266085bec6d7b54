"""Follows a number or a container through the user's source, to where it could make the job fail.

That is a layer, a size, an index, a root, a divisor, and any library that does more than record it.
"""

import ast
import builtins
import enum
import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import NamedTuple

from . import calls
from .buildups import ASSIGNMENTS, NUMBERS, Buildup, SourceOutline, assigned, must_be_positive
from .scopes import Function, bindings, defaults, is_accessor, parameters
from .syntax import Line
from .variables import ADDERS, name_of

_MEASURES = {"len", "size", "numel"}
_COPIES = {"list", "tuple", "set", "dict", "sorted", "reversed", "keys", "values", "items", "copy", "deepcopy"}
_REFLECTS = {"getattr", "vars", "asdict"}
_DESCRIBES = {"shape", "size", "ndim", "dtype", "device"}


class Use(NamedTuple):
    line: Line
    container: str  # the name of the one that it indexes, if any
    is_rounded: bool = False
    is_store: bool = False  # it only puts something at that index
    takes_any_fraction: bool = False  # as a layer's input does
    takes_any_small: bool = False  # it can only overflow


class _Flow(enum.IntFlag):
    NONE = 0
    NUMBER = 1
    LEFT = 2  # what is left when it is taken away, which may come to be negative
    ROUNDED = 4  # which may come to be 0
    UNBOUNDED = 8  # which may come to be huge, as no mean does
    VALUE = 15
    CONTAINER = 16  # the growing one itself, or one whose length follows from it


_COUNT = _Flow.NUMBER | _Flow.UNBOUNDED


class Flows:
    def __init__(
        self, outline: SourceOutline, buildup: Buildup, loop: Collection[ast.AST], *, is_confined: bool
    ) -> None:
        """A library counts only in the loop, since set-up code hands it much the same names when it resumes a job."""
        self._outline, self._scopes, self._buildup = outline, outline.scopes, buildup
        self._loop, self._is_confined = loop, is_confined
        self._has_fixed_size = buildup is Buildup.OF_CONTENTS
        self._is_in_array = buildup is Buildup.OF_CONTENTS  # so that a mask is made from it, or a method's result
        self._held: dict[Hashable, _Flow] = defaultdict(lambda: _Flow.NONE)
        self._pending: dict[str, None] = {}  # the names of what has just come to hold more
        self._uses: dict[ast.expr, _Flow] = {}
        self._subscripts: set[ast.Subscript] = set()
        self._overflows: set[ast.Call] = set()
        self._targets: set[ast.expr] = set()
        self.given: set[ast.expr] = set()  # what has been assigned a value that it has reached, or added one
        self.tests: set[Line] = set()  # the lines of the loop that compare it with a limit

    def uses_of(self, variables: Iterable[ast.AST], *, until: Callable[[], object] = bool) -> frozenset[Use]:
        """The nearest are found first. In a large repository a name leads nearly everywhere, so stop once enough is."""
        flow = _Flow.CONTAINER if self._buildup in (Buildup.OF_CONTAINER, Buildup.OF_ARRAY) else _COUNT
        self._assign(variables, flow)
        while self._pending and not until():
            del self._pending[name := next(iter(self._pending))]
            for node, function in self._outline.steps.get(name, ()):
                if node in self._loop or not self._is_confined:
                    self._follow(node, function)
        self._uses |= {each: _Flow.ROUNDED for each in self._subscripts if not self._of(each.value) & _Flow.CONTAINER}
        found = [self._describe(node, is_rounded=_Flow.ROUNDED in flow) for node, flow in self._uses.items()]
        overflows = (Use(self._outline.line_of(call), "", takes_any_small=True) for call in self._overflows)
        return frozenset([*found, *overflows])

    def first_uses_of(self, variables: Iterable[ast.AST]) -> frozenset[Use]:
        return self.uses_of(variables, until=lambda: self._uses)

    def first_uses_of_objects(self, variables: Iterable[ast.AST]) -> frozenset[Use]:
        """Of anything that comes out of them, their lengths too."""
        self._has_fixed_size = False
        return self.first_uses_of(variables)

    def _describe(self, node: ast.expr, *, is_rounded: bool) -> Use:
        is_input = isinstance(node, ast.Call) and calls.takes_any_fraction(self._outline, node)
        return Use(
            self._outline.line_of(node), name_of(node), is_rounded, node in self._targets, is_input and not is_rounded
        )

    def _follow(self, node: ast.AST, function: Function | None) -> None:
        if isinstance(node, ASSIGNMENTS):
            self._follow_assignment(node)
        elif isinstance(node, (ast.For, ast.comprehension)):
            self._assign([node.target], self._of(node.iter) & _Flow.VALUE)
        elif isinstance(node, ast.arguments) and function:
            for parameter, value in defaults(function):
                self._add((function, parameter), parameter, self._of(value))
        elif isinstance(node, (ast.Return, ast.Yield)) and node.value and function:
            self._give_back(function, self._of(node.value))
        elif isinstance(node, ast.Subscript) and self._of_all(getattr(node.slice, "elts", [node.slice])):
            self._subscripts.add(node)
        elif isinstance(node, ast.Call):
            self._follow_call(node)
        elif isinstance(node, ast.Compare):
            if node in self._loop and _has_limit(node) and self._of_all([node.left, *node.comparators]) & _Flow.VALUE:
                self.tests.add(self._outline.line_of(node))
        elif isinstance(node, ast.BinOp) and (operand := must_be_positive(node)) and self._of(operand) & _Flow.LEFT:
            self._uses[node] = _Flow.LEFT

    def _follow_assignment(self, node: ast.AST) -> None:
        for target, value in assigned(node):
            given = self._of(value)
            self._assign([target], given)
            if isinstance(node, ast.AugAssign):
                if isinstance(node.op, ast.Sub) and self._of(target):
                    self._assign([target], _Flow.LEFT)
                continue
            self._targets.add(target)
            if given & _Flow.VALUE:
                self.given.add(target)
                self._uses |= {target: given} if self._is_for_library(target) else {}

    def _give_back(self, function: Function, flow: _Flow) -> None:
        """What a special method returns is held by each object of its class."""
        self._add(function.name if is_accessor(function, "property") else function, function.name, flow)
        if flow and (own_kind := self._scopes.special_methods.get(function)):
            for kind in self._scopes.derived_from(own_kind):
                self._add((ast.ClassDef, kind), kind, _Flow.CONTAINER if function.name == "__len__" else flow)

    def _hand_to(self, functions: Iterable[Function], flow: _Flow) -> None:
        for function in functions:
            for parameter in parameters(function):
                self._add((function, parameter), parameter, flow)

    def _follow_call(self, call: ast.Call) -> None:
        name, callees = name_of(call.func), self._scopes.callees(call)
        for callee in callees:
            for parameter, argument in bindings(callee, call):
                self._add((callee, parameter), parameter, self._of(argument))
        arguments = [*call.args, *(each.value for each in call.keywords)]
        operands = [getattr(call.func, "value", call.func), *arguments]
        if calls.may_overflow(self._outline, call) and self._of_all(operands) & _Flow.UNBOUNDED:
            self._overflows.add(call)
        if not (given := self._of_all(arguments) & _Flow.VALUE):
            return
        if not callees:  # it may call one argument with the others, as `partial` and `map` do
            self._hand_to((each for argument in arguments for each in self._scopes.passed_as(argument)), given)
        if isinstance(call.func, ast.Attribute) and name in ADDERS and not callees:
            self._assign([call.func.value], given)
            self.given.add(call.func.value)
        elif calls.may_refuse(self._outline, call, may_be_negative=_Flow.LEFT in given) or self._is_librarys(call):
            self._uses[call] = given

    def _is_librarys(self, call: ast.Call) -> bool:
        return call in self._loop and calls.is_librarys(self._outline, call)

    def _is_for_library(self, target: ast.expr) -> bool:
        """As `crop.size` is, if the user's source never reads it."""
        if not isinstance(target, ast.Attribute) or (owner := name_of(target.value)) in ("self", "cls"):
            return False
        is_read = not self._outline.loaded.isdisjoint({(owner, target.attr), ("self", target.attr)})
        return target in self._loop and not is_read and not calls.RECORDER.search(owner)

    def _assign(self, targets: Iterable[ast.AST], flow: _Flow) -> None:
        for target in targets:
            if isinstance(target, (ast.Tuple, ast.List)):
                self._assign(target.elts, flow & _Flow.VALUE)
            else:
                self._add(self._scopes.variable(target), name_of(target), flow)
                if isinstance(target, ast.Attribute) and (owner := name_of(target.value)) != "self":
                    self._add((ast.Attribute, owner), owner, flow)

    def _add(self, variable: Hashable, name: str, flow: _Flow) -> None:
        if variable is not None and flow & ~self._held[variable]:
            self._held[variable] |= flow
            self._pending[name] = None
            if variable == name:  # an attribute
                self._hand_to((each for each in self._scopes.named(name) if is_accessor(each, "setter")), flow)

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
            return _COUNT
        if isinstance(node, ast.Attribute) and self._is_in_array and node.attr not in _DESCRIBES:
            return self._held[node.attr] | self._of(node.value)
        if isinstance(node, (ast.Name, ast.Attribute)):
            return self._held[self._scopes.variable(node)] | self._returned_by(self._scopes.passed_as(node))
        if isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Compare) and not self._is_in_array):
            return _Flow.NONE
        if isinstance(node, (ast.keyword, ast.Subscript)):
            return self._of(node.value) & (_Flow.VALUE if isinstance(node, ast.Subscript) else ~_Flow.NONE)
        if isinstance(node, ast.BinOp):
            return self._of_arithmetic(node)
        if isinstance(node, (ast.ListComp, ast.SetComp, ast.GeneratorExp)) and not self._is_in_array:
            sought_in = (each for test in node.generators[0].ifs for each in getattr(test, "comparators", ()))
            items = self._of_all([node.generators[0].iter, *sought_in])
            return self._of(node.elt) & _Flow.VALUE | items & _Flow.CONTAINER
        return self._of_all(ast.iter_child_nodes(node)) & _Flow.VALUE

    def _of_arithmetic(self, node: ast.BinOp) -> _Flow:
        given = self._of_all([node.left, node.right])
        if isinstance(node.op, ast.Mod) or (isinstance(node.op, ast.Div) and not isinstance(node.right, ast.Constant)):
            return given & ~_Flow.UNBOUNDED
        if isinstance(node.op, (ast.Sub, ast.FloorDiv)) and given & _Flow.VALUE:
            return given | (_Flow.LEFT if isinstance(node.op, ast.Sub) else _Flow.ROUNDED)
        return given

    def _of_called(self, function: ast.expr) -> _Flow:
        """Its owner is followed only once, or else each method in a chain would multiply the work."""
        if isinstance(function, ast.Attribute):
            return self._of(function.value) | self._held[function.attr]
        return self._held[self._scopes.variable(function)] if isinstance(function, ast.Name) else self._of(function)

    def _returned_by(self, functions: Iterable[Function]) -> _Flow:
        return functools.reduce(_Flow.__or__, map(self._held.__getitem__, functions), _Flow.NONE)

    def _of_attribute(self, owner: ast.expr, name: ast.expr | None = None) -> _Flow:
        """Of the one that a text names, or else of any."""
        return self._held[name.value if isinstance(name, ast.Constant) else (ast.Attribute, name_of(owner))]

    def _of_call(self, call: ast.Call) -> _Flow:
        name, owned = name_of(call.func), self._of_called(call.func)
        given = owned | self._of_all([*call.args, *call.keywords])
        callees = self._scopes.callees(call)
        returned = self._returned_by(callees) | self._held[ast.ClassDef, name]
        if name in _REFLECTS and call.args:
            return returned | given & _Flow.VALUE | self._of_attribute(*call.args[:2])
        if given & _Flow.CONTAINER and name in _COPIES:
            return returned | given
        if given & _Flow.CONTAINER and (name in _MEASURES or name in calls.TAKES_ALL or self._is_librarys(call)):
            return _COUNT
        if name in _MEASURES and self._has_fixed_size:
            return returned
        is_method = (owned or name in vars(builtins)) if self._is_in_array else owned & _Flow.VALUE and not callees
        is_of_text = name == "len" and self._buildup in NUMBERS
        if not (is_method or is_of_text or calls.keeps_numbers(self._outline, call)):
            return returned
        kept = given & _Flow.VALUE
        if kept and name in ("max", "abs"):
            kept = kept & ~_Flow.LEFT | _Flow.NUMBER
        if name in ("min", "mean", "log"):
            kept &= ~_Flow.UNBOUNDED
        return returned | (kept | _Flow.ROUNDED if kept and calls.rounds(call) else kept)


def _has_limit(test: ast.Compare) -> bool:
    """`count > 0` asks only whether it has begun, though a remainder comes to 0 again."""
    if isinstance(test.ops[0], (ast.In, ast.NotIn, ast.Is, ast.IsNot)):
        return False
    limit = test.comparators[0]
    is_other = not isinstance(limit, ast.Constant) or (limit.value and not isinstance(limit.value, str))
    return bool(is_other) or isinstance(test.left, ast.BinOp)
