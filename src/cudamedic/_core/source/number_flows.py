"""Follows a number or a container through the user's source, to where it could make the job fail.

That is a layer, a size, an index, a root, a divisor, and any library that does more than record it.
"""

import ast
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import NamedTuple

from . import calls
from .buildups import ASSIGNMENTS, Buildup, SourceOutline, added_to, assigned, must_be_positive
from .flow_values import COUNT, Flow, FlowValues, deferred
from .scopes import Function, bindings, defaults, is_accessor, parameters
from .syntax import Line
from .variables import name_of


class Use(NamedTuple):
    line: Line
    container: str  # the name of the one that it indexes, if any
    is_rounded: bool = False
    is_store: bool = False  # it only puts something at that index
    takes_any_fraction: bool = False  # as a layer's input does
    takes_any_small: bool = False  # it can only overflow
    takes_any_but_zero: bool = False  # as a divisor does


class Flows:
    def __init__(
        self, outline: SourceOutline, buildup: Buildup, loop: Collection[ast.AST], *, is_confined: bool
    ) -> None:
        self._outline, self._scopes, self._buildup = outline, outline.scopes, buildup
        self._loop, self._is_confined = loop, is_confined
        self._values = values = FlowValues(outline, buildup, loop)
        self._of, self._of_all, self._held = values.of, values.of_all, values.held
        self._pending: dict[str, None] = {}  # the names of what has just come to hold more
        self._uses: dict[ast.expr, Flow] = {}
        self._subscripts: set[ast.Subscript] = set()
        self._overflows: set[ast.Call] = set()
        self._divisions: dict[ast.expr, Flow] = {}  # and logarithms, of what cannot get negative
        self._targets: set[ast.expr] = set()
        self.given: set[ast.expr] = set()  # what has been assigned a value that it has reached, or added one
        self.tests: set[Line] = set()  # the lines of the loop that compare it with a limit

    def uses_of(self, variables: Iterable[ast.AST], *, until: Callable[[], object] = bool) -> frozenset[Use]:
        """The nearest are found first. In a large repository a name leads nearly everywhere, so stop once enough is."""
        flow = Flow.CONTAINER if self._buildup in (Buildup.OF_CONTAINER, Buildup.OF_ARRAY) else COUNT
        self._assign(variables, flow)
        while self._pending and not until():
            del self._pending[name := next(iter(self._pending))]
            for node, function in self._outline.steps.get(name, ()):
                if node in self._loop or not self._is_confined:
                    self._follow(node, function)
        self._uses |= {each: Flow.ROUNDED for each in self._subscripts if not self._of(each.value) & Flow.CONTAINER}
        found = [self._describe(node, is_rounded=Flow.ROUNDED in flow) for node, flow in self._uses.items()]
        overflows = (Use(self._outline.line_of(call), "", takes_any_small=True) for call in self._overflows)
        divisions = (
            Use(self._outline.line_of(node), "", Flow.ROUNDED in flow, takes_any_but_zero=True)
            for node, flow in self._divisions.items()
        )
        return frozenset([*found, *overflows, *divisions])

    def first_uses_of(self, variables: Iterable[ast.AST]) -> frozenset[Use]:
        found = self.uses_of(variables, until=lambda: self._uses)
        return frozenset(use for use in found if not use.takes_any_but_zero)

    def first_uses_of_objects(self, variables: Iterable[ast.AST]) -> frozenset[Use]:
        """Of anything that comes out of them, their lengths too."""
        self._values.has_fixed_size = False
        self._assign(variables, deferred(COUNT))
        return self.first_uses_of(())

    def _describe(self, node: ast.expr, *, is_rounded: bool) -> Use:
        is_input = isinstance(node, ast.Call) and calls.takes_any_fraction(self._outline, node)
        return Use(
            self._outline.line_of(node), name_of(node), is_rounded, node in self._targets, is_input and not is_rounded
        )

    def _follow(self, node: ast.AST, function: Function | None) -> None:
        if isinstance(node, ASSIGNMENTS):
            self._follow_assignment(node)
        elif isinstance(node, (ast.For, ast.comprehension)):
            self._assign([node.target], self._of(node.iter) & Flow.VALUE)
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
            if node in self._loop and _has_limit(node) and self._of_all([node.left, *node.comparators]) & Flow.VALUE:
                self.tests.add(self._outline.line_of(node))
        elif isinstance(node, ast.BinOp) and (operand := must_be_positive(node)):
            if (flow := self._of(operand) & Flow.VALUE) & Flow.LEFT:
                self._uses[node] = Flow.LEFT
            elif flow and operand is node.right:
                self._divisions[node] = flow

    def _follow_assignment(self, node: ast.AST) -> None:
        for target, value in assigned(node):
            given = self._of(value)
            self._assign([target], given)
            if isinstance(node, ast.AugAssign):
                if isinstance(node.op, ast.Sub) and self._of(target):
                    self._assign([target], Flow.LEFT)
                continue
            self._targets.add(target)
            if given & Flow.VALUE:
                self.given.add(target)
                self._uses |= {target: given} if self._is_for_library(target) else {}

    def _give_back(self, function: Function, flow: Flow) -> None:
        """What a special method returns is held by each object of its class."""
        self._add(function.name if is_accessor(function, "property") else function, function.name, flow)
        if flow and (own_kind := self._scopes.special_methods.get(function)):
            held = Flow.CONTAINER if function.name == "__len__" else deferred(flow)
            for kind in self._scopes.derived_from(own_kind):
                self._add((ast.ClassDef, kind), kind, held)

    def _hand_to(self, functions: Iterable[Function], flow: Flow) -> None:
        for function in functions:
            for parameter in parameters(function):
                self._add((function, parameter), parameter, flow)

    def _follow_call(self, call: ast.Call) -> None:
        callees = self._scopes.callees(call)
        for callee in callees:
            for parameter, argument in bindings(callee, call):
                self._add((callee, parameter), parameter, self._of(argument))
        arguments = [*call.args, *(each.value for each in call.keywords)]
        operands = [getattr(call.func, "value", call.func), *arguments]
        if calls.may_overflow(self._outline, call) and self._of_all(operands) & Flow.UNBOUNDED:
            self._overflows.add(call)
        if not (given := self._of_all(arguments) & Flow.VALUE):
            return
        if not callees:  # it may call one argument with the others, as `partial` and `map` do
            self._hand_to((each for argument in arguments for each in self._scopes.passed_as(argument)), given)
        may_be_negative = Flow.LEFT in given
        if not callees and (containers := list(added_to(call))):
            self._assign(containers, given)
            self.given.update(containers)
        elif calls.may_refuse(self._outline, call, may_be_negative=may_be_negative) or self._values.is_librarys(call):
            self._uses[call] = given
        elif calls.is_logarithm(call):
            self._divisions[call] = given

    def _is_for_library(self, target: ast.expr) -> bool:
        """As `crop.size` is, if the user's source never reads it."""
        if not isinstance(target, ast.Attribute) or (owner := name_of(target.value)) in ("self", "cls"):
            return False
        is_read = not self._outline.loaded.isdisjoint({(owner, target.attr), ("self", target.attr)})
        return target in self._loop and not is_read and not calls.RECORDER.search(owner)

    def _assign(self, targets: Iterable[ast.AST], flow: Flow) -> None:
        for target in targets:
            if isinstance(target, (ast.Tuple, ast.List)):
                self._assign(target.elts, flow & Flow.VALUE)
            else:
                self._add(self._scopes.variable(target), name_of(target), flow)
                if isinstance(target, ast.Attribute) and (owner := name_of(target.value)) != "self":
                    self._add((ast.Attribute, owner), owner, flow)

    def _add(self, variable: Hashable, name: str, flow: Flow) -> None:
        if variable is not None and flow & ~self._held[variable]:
            self._held[variable] |= flow
            self._pending[name] = None
            if variable == name:  # an attribute
                self._hand_to((each for each in self._scopes.named(name) if is_accessor(each, "setter")), flow)


def _has_limit(test: ast.Compare) -> bool:
    """`count > 0` asks only whether it has begun, though a remainder comes to 0 again."""
    if isinstance(test.ops[0], (ast.In, ast.NotIn, ast.Is, ast.IsNot)):
        return False
    limit = test.comparators[0]
    is_other = not isinstance(limit, ast.Constant) or (limit.value and not isinstance(limit.value, str))
    return bool(is_other) or isinstance(test.left, ast.BinOp)
