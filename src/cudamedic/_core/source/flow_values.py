"""Tells what an expression of the user's has of a value that is being followed, from what its variables have."""

import ast
import builtins
import enum
import functools
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable

from . import calls
from .buildups import NUMBERS, Buildup, SourceOutline
from .scopes import Function
from .variables import name_of

_MEASURES = {"len", "size", "numel"}
_TAKES_EACH = {*_MEASURES, *calls.TAKES_ALL, "sum"}
_COPIES = {"list", "tuple", "set", "dict", "sorted", "reversed", "keys", "values", "items", "copy", "deepcopy"}
_REFLECTS = {"getattr", "vars", "asdict"}
_DESCRIBES = {"shape", "size", "ndim", "dtype", "device"}


class Flow(enum.IntFlag):
    NONE = 0
    NUMBER = 1
    LEFT = 2  # what is left when it is taken away, which may come to be negative
    ROUNDED = 4  # which may come to be 0
    UNBOUNDED = 8  # which may come to be huge, as no mean does
    IF_CALLED = 16  # it is a function or an object, which gives the rest
    VALUE = 31
    CONTAINER = 32  # the growing one itself, or one whose length follows from it


COUNT = Flow.NUMBER | Flow.UNBOUNDED


class FlowValues:
    def __init__(self, outline: SourceOutline, buildup: Buildup, loop: Collection[ast.AST]) -> None:
        self._outline, self._scopes, self._buildup, self._loop = outline, outline.scopes, buildup, loop
        self._is_in_array = buildup is Buildup.OF_CONTENTS  # so that a mask is made from it, or a method's result
        self.has_fixed_size = buildup is Buildup.OF_CONTENTS
        # By a variable, a function for what it returns, `(ast.ClassDef, name)` for the objects of a class, or
        # `(ast.Attribute, name)` for any attribute of the object of that name.
        self.held: dict[Hashable, Flow] = defaultdict(lambda: Flow.NONE)

    def is_librarys(self, call: ast.Call) -> bool:
        """A library counts only in the loop, since set-up code hands it much the same names when it resumes a job."""
        return call in self._loop and calls.is_librarys(self._outline, call)

    def of_all(self, nodes: Iterable[ast.AST]) -> Flow:
        return functools.reduce(Flow.__or__, map(self.of, nodes), Flow.NONE)

    def of(self, node: ast.AST) -> Flow:
        if isinstance(node, ast.Call):
            return self._of_call(node)
        if isinstance(node, ast.Attribute) and node.attr in ("shape", "size") and self.of(node.value) & Flow.CONTAINER:
            return COUNT
        if isinstance(node, ast.Attribute) and self._is_in_array and node.attr not in _DESCRIBES:
            return self.held[node.attr] | self.of(node.value)
        if isinstance(node, (ast.Name, ast.Attribute)):
            return self.held[self._scopes.variable(node)] | deferred(self._returned_by(self._scopes.passed_as(node)))
        if isinstance(node, ast.Lambda):
            return deferred(self.of(node.body))
        if isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Compare) and not self._is_in_array):
            return Flow.NONE
        if isinstance(node, (ast.keyword, ast.Subscript)):
            return self.of(node.value) & (Flow.VALUE if isinstance(node, ast.Subscript) else ~Flow.NONE)
        if isinstance(node, ast.BinOp):
            return self._of_arithmetic(node)
        if isinstance(node, (ast.ListComp, ast.SetComp, ast.GeneratorExp)) and not self._is_in_array:
            sought_in = (each for test in node.generators[0].ifs for each in getattr(test, "comparators", ()))
            items = self.of_all([node.generators[0].iter, *sought_in])
            return self.of(node.elt) & Flow.VALUE | items & Flow.CONTAINER
        return self.of_all(ast.iter_child_nodes(node)) & Flow.VALUE

    def _of_arithmetic(self, node: ast.BinOp) -> Flow:
        given = self.of_all([node.left, node.right])
        if isinstance(node.op, ast.Mod) or (isinstance(node.op, ast.Div) and not isinstance(node.right, ast.Constant)):
            return given & ~Flow.UNBOUNDED
        if isinstance(node.op, (ast.Sub, ast.FloorDiv)) and given & Flow.VALUE:
            return given | (Flow.LEFT if isinstance(node.op, ast.Sub) else Flow.ROUNDED)
        return given

    def _of_called(self, function: ast.expr) -> Flow:
        """Its owner is followed only once, or else each method in a chain would multiply the work."""
        is_named = isinstance(function, (ast.Name, ast.Attribute))
        own = self.held[self._scopes.variable(function)] if is_named else self.of(function)
        returned = own & ~Flow.IF_CALLED if own & Flow.IF_CALLED else Flow.NONE
        return returned | self.of(function.value) if isinstance(function, ast.Attribute) else returned

    def _returned_by(self, functions: Iterable[Function]) -> Flow:
        return functools.reduce(Flow.__or__, map(self.held.__getitem__, functions), Flow.NONE)

    def _of_attribute(self, owner: ast.expr, name: ast.expr | None = None) -> Flow:
        """Of the one that a text names, or else of any."""
        return self.held[name.value if isinstance(name, ast.Constant) else (ast.Attribute, name_of(owner))]

    def _of_call(self, call: ast.Call) -> Flow:
        name, owned = name_of(call.func), self._of_called(call.func)
        given = owned | self.of_all([*call.args, *call.keywords])
        callees = self._scopes.callees(call)
        returned = self._returned_by(callees) | self.held[ast.ClassDef, name]
        if name in ("int", "float") and call.args and isinstance(call.args[0], ast.JoinedStr):  # a way to round
            given = self.of_all(call.args[0].values)
        if name in _REFLECTS and call.args:
            return returned | given & Flow.VALUE | self._of_attribute(*call.args[:2])
        if given & Flow.CONTAINER and name in _COPIES:
            return returned | given
        if given & Flow.CONTAINER and (name in _TAKES_EACH or self.is_librarys(call)):
            return COUNT
        if name in _MEASURES and self.has_fixed_size:
            return returned
        is_method = (owned or name in vars(builtins)) if self._is_in_array else owned & Flow.VALUE and not callees
        is_of_text = name == "len" and self._buildup in NUMBERS
        if not (is_method or is_of_text or calls.keeps_numbers(self._outline, call)):
            return returned
        kept = given & Flow.VALUE
        if kept and name in ("max", "abs"):
            kept = kept & ~Flow.LEFT | Flow.NUMBER
        if name in ("min", "mean", "log"):
            kept &= ~Flow.UNBOUNDED
        return returned | (kept | Flow.ROUNDED if kept and calls.rounds(call) else kept)


def deferred(flow: Flow) -> Flow:
    return flow and flow | Flow.IF_CALLED
