"""Tells a library's objects and functions from the user's, and says how much can be seen of what they do."""

import enum
import functools
import sys
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn

from ...._core.tracebacks import is_ours
from ...probe import frames

# They keep nothing that the job does not give them, or are watched in other ways.
_STATELESS = {
    *("torch", "numpy", "pandas", "einops", "tqdm", "rich", "omegaconf", "yacs", "ml_collections", "pydantic"),
    *("tokenizers", "regex", "lmdb"),
    *sys.stdlib_module_names,
}


class Visibility(enum.IntEnum):
    STATE_AND_DRAWS = enum.auto()
    NO_DRAWS = enum.auto()  # a running generator, or a compiled module or function, has no hooks
    NOTHING = enum.auto()  # a compiled object may hold data too


def visibility_of(value: Any) -> Visibility | None:
    """None if it is no library's."""
    kind: Any = type(value)
    if kind is MethodType or kind is BuiltinFunctionType:
        return visibility_of(value.__self__)
    if kind is GeneratorType:
        return Visibility.NO_DRAWS if value.gi_frame and _is_librarys(value.gi_frame.f_globals) else None
    if kind is FunctionType or issubclass(kind, ModuleType):
        return _of_module(value.__globals__ if kind is FunctionType else vars(value), Visibility.NO_DRAWS)
    return _of_class(kind)


@functools.lru_cache(maxsize=4096)
def _of_class(kind: type) -> Visibility | None:
    module = getattr(sys.modules.get(str(kind.__module__)), "__dict__", None)
    return None if issubclass(kind, (type, nn.Module, Tensor, dict, tuple)) else _of_module(module, Visibility.NOTHING)


def _of_module(module: Any, if_compiled: Visibility) -> Visibility | None:
    if not _is_librarys(module):
        return None
    return Visibility.STATE_AND_DRAWS if module["__file__"].endswith(".py") else if_compiled


def _is_librarys(module: Any) -> bool:
    file = module and module.get("__file__")
    if not isinstance(file, str) or frames.is_users[file] or is_ours(file):
        return False
    return str(module.get("__name__")).partition(".")[0] not in _STATELESS
