"""Objects and modules that accept anything and do nothing, in the place of what only a notebook's front end has."""

import importlib
import sys
import traceback
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..._core.source import syntax
from ..._core.tracebacks import is_ours


class Inert:
    def __getattr__(self, name: str) -> "Inert":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *_arguments: Any, **_keywords: Any) -> "Inert":
        return self

    def __mro_entries__(self, _bases: object) -> tuple[type, ...]:
        return ()

    def __getitem__(self, _key: Any) -> "Inert":
        return self

    def __setitem__(self, _key: Any, _value: Any) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __enter__(self) -> "Inert":
        return self

    def __exit__(self, *_error: object) -> None:
        pass

    def __repr__(self) -> str:
        return "<not shown outside Jupyter>"


class InertPackage:
    """Imports a package that is not installed, and any module in it. `members` are the names that do something.

    Only the user's own code can import it first: a library that asks must learn that it is missing. It goes last in
    `sys.meta_path`, so that a real one is found first.
    """

    def __init__(self, name: str, members: dict[str, dict[str, Any]]) -> None:
        self._name = name
        self._members = members

    def find_spec(self, name: str, _path: Sequence[str] | None, _target: ModuleType | None = None) -> ModuleSpec | None:
        is_inside = name.startswith(f"{self._name}.") and getattr(sys.modules[self._name], "__loader__", None) is self
        if is_inside or (f"{self._name}.".startswith(f"{name}.") and _is_users_import()):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def member(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            inner = f"{module.__name__}.{name}"
            return importlib.import_module(inner) if inner in self._members else Inert()

        if len(module.__name__) >= len(self._name):  # not `google`, in which libraries look for other things
            vars(module).update(self._members.get(module.__name__, {}), __getattr__=member)


def _is_users_import() -> bool:
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    importer = next((file for file in files if not file.startswith("<frozen importlib._") and not is_ours(file)), "<>")
    return syntax.is_users_file(importer)
