"""One module for each third-party library that needs help, under the library's own name.

Its `install` is called once the job has imported both the library and torch. It patches the library, registers its
operators, or adds to `extensions`.
"""

import functools
import importlib
import os

from ..._core.import_hooks import when_imported
from .. import extensions

# Where the library's own import does not bring the part that is patched.
_AWAITED = {"safetensors": "safetensors.torch"}


def start() -> None:
    """Call it after whatever makes the executor has begun to wait for torch."""
    when_imported("torch", _await_libraries)
    for module in _libraries():
        when_imported(module, lambda _module: None)  # it may be what imports torch, and must then be seen to finish


def _await_libraries(_torch: object) -> None:
    for module, library in _libraries().items() if extensions.executor else ():
        when_imported(module, functools.partial(_install, library))


def _libraries() -> dict[str, str]:
    """By the module to wait for."""
    names = (file[:-3] for file in os.listdir(os.path.dirname(__file__)) if file.endswith(".py"))
    return {_AWAITED.get(name, name): name for name in names if name != "__init__"}


def _install(library: str, _module: object) -> None:
    importlib.import_module(f".{library}", __package__).install(extensions.executor)
