"""Finds which of the user's files a running job may reach. The rest of a large repository is left unread.

A file counts if its code has been called, if the job holds one of its functions or an object of one of its classes, or
if a file that counts names something in it. To be imported is not enough: a package imports all its models.
"""

import ast
import inspect
import sys
import weakref
from collections.abc import Iterable, Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

from ...._core.source import flow, syntax
from ...._core.source.variables import name_of
from ...probe import frames

Namespace = dict[str, Any]


class ReachableFiles:
    def __init__(self) -> None:
        self._files = frozenset[str]()
        self._classes = weakref.WeakValueDictionary[int, type]()  # by id; one's methods may hold tensors

    def note_call(self, frame: FrameType) -> None:
        self._add([(frame.f_code.co_filename, frame.f_globals)])

    def from_loop(self, frame: FrameType, definitions: Iterable[FunctionType | type]) -> frozenset[str]:
        """Those so far, now that a loop runs in this frame, and holds these."""
        self._add((each.f_code.co_filename, each.f_globals) for each in frames.upwards(frame))
        for each in definitions:
            if isinstance(each, FunctionType):
                self._add([(each.__code__.co_filename, each.__globals__)])
            elif id(each) not in self._classes:
                self._classes[id(each)] = each
                self._add(_homes_of(each))
        return self._files

    def _add(self, homes: Iterable[tuple[str, Namespace]]) -> None:
        pending = list(homes)
        while pending:
            file, namespace = pending.pop()
            if file not in self._files and frames.is_users[file]:
                self._files |= {file}
                pending += [home for value in _named_in(file, namespace) for home in _homes_of(value)]


def _homes_of(value: Any) -> Iterator[tuple[str, Namespace]]:
    """The files that define it, with their globals. It runs none of the job's code."""
    kind = type(value)
    if kind is FunctionType:
        yield value.__code__.co_filename, value.__globals__
    elif issubclass(kind, ModuleType):
        yield str(vars(value).get("__file__") or "<unknown>"), vars(value)
    else:
        for base in (value if issubclass(kind, type) else kind).__mro__:
            methods = (each for each in list(vars(base).values()) if type(each) is FunctionType)
            home = sys.modules.get(str(vars(base).get("__module__")))
            yield from (found for each in (*methods, *filter(None, [home])) for found in _homes_of(each))
    if (wrapped := inspect.getattr_static(value, "__wrapped__", None)) is not None and type(wrapped) is FunctionType:
        yield from _homes_of(wrapped)


def _named_in(file: str, namespace: Namespace) -> Iterator[Any]:
    """Among its globals, the modules that its functions import, and the attributes of the user's modules."""
    tree = syntax.parse(file) or ast.Pass()
    names = {name_of(node) for node in ast.walk(tree)}
    functions = (node for node in ast.walk(tree) if isinstance(node, syntax.FUNCTIONS))
    imports = [node for each in functions for node in ast.walk(each) if isinstance(node, (ast.Import, ast.ImportFrom))]
    imported = {alias.name for node in imports for alias in node.names}
    imported |= {node.module for node in imports if isinstance(node, ast.ImportFrom) and node.module}
    names |= imported
    endings = tuple(f".{name}" for name in imported)
    modules = [each for name, each in sys.modules.copy().items() if f".{name}".endswith(endings) and _is_users(each)]

    def members(of: Namespace) -> list[Any]:
        return [of[name] for name in names if name in of]

    modules += filter(_is_users, members(namespace))
    yield from members(namespace)
    for module in flow.follow(modules, lambda each: filter(_is_users, members(vars(each)))):
        yield from (module, *members(vars(module)))


def _is_users(value: Any) -> bool:
    """Whether it is a module of the user's, or a folder of them with no file of its own."""
    if not issubclass(type(value), ModuleType):
        return False
    file = vars(value).get("__file__")
    return frames.is_users[file] if isinstance(file, str) else "__path__" in vars(value)
