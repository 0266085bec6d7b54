"""Tells quickly whether a model is as it was: its layers, weights and attributes, and the globals that its code reads.

It holds no module and no weight, so the job frees them as it would alone.

Blind spot: what lies more than two steps into an attribute, and the globals of a library's own code.
"""

import dis
import functools
import operator
import weakref
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...probe import frames
from .fingerprints import HookCheck, identities

_MAX_ITEMS = 256
_MAX_STATES = 64
_PLAIN = frozenset({type(None), bool, int, float, str, bytes, torch.dtype, torch.device})
_KNOWN_BY_IDENTITY = (Tensor, nn.Module, type, ModuleType, FunctionType, MethodType, BuiltinFunctionType)
_TORCHS_OWN = frozenset(vars(nn.Module()))
_STEADY_PROPERTIES = {"device", "dtype"}

_weights_of = operator.itemgetter("_parameters")
_others_of = operator.itemgetter("_modules", "_buffers")
_hooks_of = operator.itemgetter("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_outline_of = operator.attrgetter("requires_grad", "shape", "dtype", "is_cuda")
_is_something = functools.partial(operator.is_not, None)


class StateReading(NamedTuple):
    token: int  # the same for two readings if nothing has changed
    weights: list[Tensor]


def summary(value: Any, depth: int = 2) -> Any:
    """Equal for two values only if code is likely to treat them alike. It runs none of the job's code."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if issubclass(kind, (int, float)):
        return int.__index__(value) if issubclass(kind, int) else float.__pos__(value)
    if issubclass(kind, _KNOWN_BY_IDENTITY):
        return id(value)
    if issubclass(kind, dict):
        items: Any = dict.values(value)
    elif issubclass(kind, (list, tuple, set, deque)):
        items = value
    else:
        try:
            items = object.__getattribute__(value, "__dict__").values()
        except AttributeError:
            return id(value)
    return len(items), *([summary(item, depth - 1) for item in list(islice(items, _MAX_ITEMS))] if depth else ())


class ModuleState:
    def __init__(self) -> None:
        self._modules: list[weakref.ref[nn.Module]] = []
        self._attributes: list[tuple[weakref.ref[nn.Module], str]] = []  # those that can change in place
        self._variables: list[tuple[Any, str]] = []  # each a namespace, and a name in it
        self._has_unseen_state = False
        self._hooks = HookCheck()
        self._tokens: dict[int, list[Any]] = {}  # each keeps its numbers and strings alive, so their ids stay theirs

    def read(self, model: nn.Module) -> StateReading | None:
        """None if it has hooks, or state that cannot be read."""
        try:
            reading = self._read() if self._modules else None
        except AttributeError:  # one of its modules is gone
            reading = None
        if reading and reading.token in self._tokens:
            return reading
        modules = list(model.modules())
        if any(isinstance(each, torch.jit.ScriptModule) or vars(each).get("sparse") is True for each in modules):
            return None
        self._survey(modules)
        if reading := self._read():
            if len(self._tokens) > _MAX_STATES:
                self._tokens.clear()
            self._tokens[reading.token] = [x for each in modules for x in vars(each).values() if type(x) in _PLAIN]
        return reading

    def _read(self) -> StateReading | None:
        namespaces = [module().__dict__ for module in self._modules]
        if self._has_unseen_state or self._hooks.finds_any(lambda: chain.from_iterable(map(_hooks_of, namespaces))):
            return None
        weights = list(filter(_is_something, chain.from_iterable(map(dict.values, map(_weights_of, namespaces)))))
        registries = filter(None, chain.from_iterable(map(_others_of, namespaces)))
        values = chain.from_iterable(map(dict.values, chain(namespaces, registries)))
        token = (
            identities(chain(values, weights)),
            tuple(map(_outline_of, weights)),
            *[summary(vars(module()).get(name)) for module, name in self._attributes],
            *[summary(namespace.get(name)) for namespace, name in self._variables],
        )
        return StateReading(hash(token), weights)

    def _survey(self, modules: list[nn.Module]) -> None:
        self._modules, self._hooks = list(map(weakref.ref, modules)), HookCheck()
        changeable = {
            id(value): (weakref.ref(module), name)
            for module in modules
            for name, value in vars(module).items()
            if name not in _TORCHS_OWN and type(value) not in _PLAIN
            if not issubclass(type(value), (tuple, *_KNOWN_BY_IDENTITY))
        }
        self._attributes = list(changeable.values())
        read = [_read_by(kind) for kind in dict.fromkeys(map(type, modules))]
        self._variables = [variable for variables, _ in read for variable in variables]
        # An object of C++, such as DDP's reducer, changes out of sight.
        is_native = any(type(type(each)).__name__ == "pybind11_type" for one in modules for each in vars(one).values())
        self._has_unseen_state = is_native or any(uses_property for _, uses_property in read)


class _Cell(NamedTuple):
    cell: Any

    def get(self, _name: str) -> Any:
        try:
            return self.cell.cell_contents
        except ValueError:  # it is empty
            return None


def _read_by(kind: type) -> tuple[list[tuple[Any, str]], bool]:
    """The variables that the user's own `forward` can read, and whether it reads a property, which may be anything."""
    variables: dict[tuple[int, str], tuple[Any, str]] = {}
    members = {name: (vars(base), value) for base in reversed(kind.__mro__) for name, value in vars(base).items()}
    functions, uses_property = [members["forward"][1]], False
    for wrapped in functions:
        function = getattr(wrapped, "__wrapped__", wrapped)
        if not isinstance(function, FunctionType) or not frames.is_users[function.__code__.co_filename]:
            continue
        global_names, attribute_names = _names_in(function.__code__)
        found: list[tuple[Any, str]] = [(function.__globals__, name) for name in global_names]
        found += [(_Cell(cell), str(id(cell))) for cell in function.__closure__ or ()]
        found += [(members[name][0], name) for name in attribute_names if name in members]
        for namespace, name in found:
            value = namespace.get(name)
            if isinstance(value, property):
                uses_property |= name not in _STEADY_PROPERTIES
            elif isinstance(value, (FunctionType, staticmethod, classmethod)):
                functions += [] if value in functions else [value]
            elif isinstance(value, (ModuleType, type)):  # as `config.SCALE` is read
                inner = vars(value)
                variables |= {(id(value), a): (inner, a) for a in attribute_names if type(inner.get(a, ...)) in _PLAIN}
            elif not isinstance(value, BuiltinFunctionType):
                variables[id(namespace), name] = namespace, name
    return list(variables.values()), uses_property


@functools.cache
def _names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    loads = [(each.opname, each.argval) for part in _codes(code) for each in dis.get_instructions(part)]
    return (
        frozenset(name for operation, name in loads if operation in ("LOAD_GLOBAL", "STORE_GLOBAL")),
        frozenset(name for operation, name in loads if operation in ("LOAD_ATTR", "LOAD_METHOD")),
    )


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
