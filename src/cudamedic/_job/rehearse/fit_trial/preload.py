"""Imports the libraries that a job imports at its start, without running any of the user's code.

It reads the script, and the user's modules that the script imports. A library may read the environment as it is
imported, so settings that are written as literals are made in their turn, and any other change ends the preloading.
What is left is imported by each trial for itself, which is only slower.
"""

import ast
import contextlib
import importlib.util
import os
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder

from ...._core.source import syntax

# CUDA reads these when it starts, which is after the fork.
_READ_LATER = re.compile(r"os\.environ\['CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|LAUNCH_BLOCKING)'\] =")
_CHANGES_ENVIRONMENT = re.compile(
    r"environ\[[^\n]*?\] \+?= |environ\.(update|setdefault|pop)|putenv|load_dotenv\("
    r"|run_line_magic\('(run'|(set_)?env', '(?!CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|LAUNCH_BLOCKING)))"
)
_CHANGES_MODULES = re.compile(r"sys\.path(\.insert|\[.*\] = | = )|sys\.modules\[|chdir\(|run_line_magic\('(cd|pushd)'")
_SETS_LITERAL = re.compile(r"os\.environ(\['\w+'\] = '[^'\\]*'|\.setdefault\('\w+', '[^'\\]*'\))")


class _EnvironmentChangedError(Exception):
    pass


class Preloader:
    def __init__(self) -> None:
        self._files_read: set[str] = set()
        self._changers: set[str] = set()  # the user's functions and classes that change the environment
        self._may_be_shadowed = False  # the job has put a folder of its own first on the path
        self.has_broken_import = False  # a library that failed halfway may fail differently the second time

    def preload(self, script: str | None, module: str | None) -> None:
        with contextlib.suppress(_EnvironmentChangedError):
            if script:
                self._read(script, "")
            for name in (module, f"{module}.__main__") if module else ():
                self._follow(name)
            self._import("torch")
        if "torch" in sys.modules and any(syntax.first_line_with(file, "optim") for file in self._files_read):
            self._import("torch._dynamo")  # the first optimizer imports it, which takes as long as torch itself did

    def _read(self, file: str, package: str) -> None:
        if file not in self._files_read and (tree := syntax.parse(file)):
            self._files_read.add(file)
            self._walk(tree.body, package)

    def _walk(self, statements: Sequence[ast.stmt], package: str) -> None:
        for statement in statements:
            if isinstance(statement, ast.Import):
                for alias in statement.names:
                    if not self._follow(alias.name):
                        self._import(alias.name)
            elif isinstance(statement, ast.ImportFrom):
                self._import_from(statement, package)
            elif isinstance(statement, ast.Try) or _is_main_guard(statement):
                self._walk(statement.body, package)  # type: ignore[attr-defined]
            else:
                self._consider(statement)

    def _import_from(self, statement: ast.ImportFrom, package: str) -> None:
        with contextlib.suppress(ImportError):  # a relative import with no package, which the job will report
            name = importlib.util.resolve_name("." * statement.level + (statement.module or ""), package)
            if self._follow(name):
                for alias in statement.names:
                    self._follow(f"{name}.{alias.name}")
            elif not statement.level:
                self._import(name, *(alias.name for alias in statement.names))

    def _consider(self, statement: ast.stmt) -> None:
        text = ast.unparse(statement)
        if _SETS_LITERAL.fullmatch(text):
            exec(text, {"os": os})
            return
        self._may_be_shadowed |= bool(_CHANGES_MODULES.search(text))
        calls_changer = not self._changers.isdisjoint(re.findall(r"(\w+)\(", text))
        if calls_changer or _CHANGES_ENVIRONMENT.search(_READ_LATER.sub("", text)):
            if not isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
                raise _EnvironmentChangedError
            self._changers.add(statement.name)

    def _follow(self, name: str) -> bool:
        """Read a module and the packages around it, if they are the user's. Return whether they are."""
        top, *parts = name.split(".")
        spec = None if top in sys.modules else importlib.util.find_spec(top)
        if spec is None or not _is_users(spec):
            return False
        package = top
        while spec is not None:
            folders = list(spec.submodule_search_locations or ())
            if spec.origin and spec.origin.endswith(".py"):
                self._read(spec.origin, package if folders else package.rpartition(".")[0])
            if not parts or not folders:
                break
            package += f".{parts[0]}"
            spec = PathFinder.find_spec(parts.pop(0), folders)
        return True

    def _import(self, name: str, *members: str) -> None:
        if self._may_be_shadowed and name.partition(".")[0] not in ("torch", "torchvision", "numpy"):
            return
        try:
            module = __import__(name, fromlist=members)
            for member in members:  # transformers imports a class when it is first asked for
                getattr(module, member, None)
        except Exception as error:  # the job will meet it too, where it can be reported
            self.has_broken_import |= not (isinstance(error, ModuleNotFoundError) and name.startswith(str(error.name)))


def _is_users(spec: ModuleSpec) -> bool:
    folders = spec.submodule_search_locations or ()
    return any(map(syntax.is_users_file, [spec.origin] if spec.has_location and spec.origin else folders))


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"
