"""Tells which variable a name in the user's source stands for, and which function a call may run."""

import ast
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from . import flow, syntax
from .variables import name_of

Function = ast.FunctionDef | ast.AsyncFunctionDef

_SPECIAL_METHOD = re.compile(r"forward|__(?!init__)\w+__")  # it runs when its object is called, indexed or measured
_DISPLAYS = ast.Dict, ast.List, ast.Set, ast.DictComp, ast.ListComp, ast.SetComp
_CONTAINERS = {"dict", "list", "set", "OrderedDict", "defaultdict", "deque"}


class Scopes:
    """Attributes, functions and the variables of modules go by name alone, whatever object or file has them."""

    def __init__(self, trees: Iterable[ast.Module]) -> None:
        self.imported: set[str] = set()
        self.classes: set[str] = set()
        self.methods: list[Function] = []
        self.special_methods: dict[Function, str] = {}  # with their classes
        self._owners: dict[ast.AST, ast.AST | None] = {}  # the function that each name is local to
        self._functions: dict[str, list[Function]] = defaultdict(list)
        self._bases: dict[str, list[str]] = defaultdict(list)
        self._initialising: dict[ast.AST, str] = {}  # each `super().__init__()`, with its class
        self._containers: set[Hashable] = set()  # the variables whose methods are Python's own
        for tree in trees:
            self._visit(tree, {})

    def _visit(self, node: ast.AST, owners: dict[str, ast.AST | None]) -> None:
        if isinstance(node, ast.Name):
            self._owners[node] = owners.get(node.id)
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            self.imported.update((alias.asname or alias.name).partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ClassDef):
            methods = [each for each in node.body if isinstance(each, syntax.FUNCTIONS)]
            self.classes.add(node.name)
            self.methods += methods
            self.special_methods |= {each: node.name for each in methods if _SPECIAL_METHOD.fullmatch(each.name)}
            self._bases[node.name] += map(name_of, node.bases)
            for method in (each for each in methods if each.name == "__init__"):
                self._functions[node.name].append(method)
                calls = (each for each in ast.walk(method) if isinstance(each, ast.Call))
                self._initialising |= {each: node.name for each in calls if name_of(each.func) == "__init__"}
        elif isinstance(node, syntax.FUNCTIONS):
            self._functions[node.name].append(node)
            owners = owners | dict.fromkeys(_locals(node), node)
            self._containers.update((node, name) for name in _containers(node))
        for child in ast.iter_child_nodes(node):
            self._visit(child, owners)

    def variable(self, node: ast.AST) -> Hashable | None:
        """The one that an assignment to this expression, or to an item of it, changes."""
        while isinstance(node, (ast.Subscript, ast.Starred)):
            node = node.value
        if isinstance(node, ast.Name):
            return self._owners.get(node), node.id
        return node.attr if isinstance(node, ast.Attribute) else None

    def callees(self, call: ast.Call) -> list[Function]:
        if kind := self._initialising.get(call):
            bases = flow.follow(self._bases[kind], lambda base: self._bases.get(base, ()))
            return [each for base in bases for each in self.named(base)]
        owner = getattr(call.func, "value", None)
        is_pythons = isinstance(owner, ast.Name) and self.variable(owner) in self._containers
        return [] if is_pythons else self.named(name_of(call.func))

    def named(self, name: str) -> list[Function]:
        return self._functions.get(name, [])

    def passed_as(self, node: ast.AST) -> list[Function]:
        """The functions that an expression may be, as a callback is."""
        is_free = isinstance(node, ast.Attribute) or (isinstance(node, ast.Name) and not self._owners.get(node))
        return self.named(name) if is_free and (name := name_of(node)) not in self.classes else []

    def derived_from(self, kind: str) -> Iterable[str]:
        """With itself."""
        return flow.follow([kind], lambda base: (each for each, bases in self._bases.items() if base in bases))


def is_accessor(function: Function, *kinds: str) -> bool:
    """Whether it has one of these decorators of a property."""
    return any(name_of(each) in kinds for each in function.decorator_list)


def defaults(function: Function) -> Iterator[tuple[str, ast.expr]]:
    listed = function.args
    positional = zip(reversed([*listed.posonlyargs, *listed.args]), reversed(listed.defaults), strict=False)
    for parameter, value in (*positional, *zip(listed.kwonlyargs, listed.kw_defaults, strict=True)):
        yield from [(parameter.arg, value)] if value else ()


def bindings(function: Function, call: ast.Call) -> Iterator[tuple[str, ast.expr]]:
    """Each parameter, with each argument that it may get."""
    names, listed = parameters(function), function.args
    positional = [each.arg for each in (*listed.posonlyargs, *listed.args) if each.arg in names]
    is_unpacked = False
    for position, argument in enumerate(call.args):
        is_unpacked |= isinstance(argument, ast.Starred)
        own = positional[position : position + 1] or [each.arg for each in [listed.vararg] if each]
        yield from ((name, argument) for name in (names if is_unpacked else own))
    for keyword in call.keywords:
        own = [keyword.arg] if keyword.arg in names else [each.arg for each in [listed.kwarg] if each]
        yield from ((name, keyword.value) for name in (own if keyword.arg else names))


def parameters(function: Function) -> list[str]:
    """Those that a call gives, the positional ones first."""
    listed = function.args
    found = (*listed.posonlyargs, *listed.args, listed.vararg, *listed.kwonlyargs, listed.kwarg)
    return [each.arg for each in found if each and each.arg not in ("self", "cls")]


def _containers(function: Function) -> set[str]:
    """Its variables that are only ever given one of Python's own."""
    nodes = list(ast.walk(function))
    made = {
        each for node in nodes if isinstance(node, ast.Assign) and _is_container(node.value) for each in node.targets
    }
    others = {node.id for node in nodes if isinstance(node, ast.Name) and syntax.is_store(node) and node not in made}
    return {each.id for each in made if isinstance(each, ast.Name)} - others - {*parameters(function)}


def _is_container(value: ast.expr) -> bool:
    return isinstance(value, _DISPLAYS) or (isinstance(value, ast.Call) and name_of(value.func) in _CONTAINERS)


def _locals(function: Function) -> set[str]:
    nodes = list(ast.walk(function))
    stored = {node.id for node in nodes if isinstance(node, ast.Name) and syntax.is_store(node)}
    own = [node for node in function.body if not isinstance(node, syntax.FUNCTIONS)]
    declarations = (node for each in own for node in ast.walk(each) if isinstance(node, (ast.Global, ast.Nonlocal)))
    shared = {name for node in declarations for name in node.names}
    return (stored | {*parameters(function), "self", "cls"}) - shared
