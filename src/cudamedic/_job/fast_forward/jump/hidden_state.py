"""Tells whether a library that feeds the model may be drifting, in state that is its own affair.

What the library keeps cannot be judged, and if it is compiled cannot be seen. So the model's inputs must be at rest.
"""

import functools
import sys
from types import BuiltinFunctionType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn

from ...._core.source import accumulators
from ...._core.tracebacks import is_ours
from ...probe import frames
from ...probe.loops.iterators import Loop
from .inputs import ModelInputs

_FEWEST_STEPS = 64
# They keep nothing that the job does not give them, or are watched in other ways.
_STATELESS = {
    *("torch", "numpy", "pandas", "einops", "tqdm", "rich", "omegaconf", "yacs", "ml_collections", "pydantic"),
    *sys.stdlib_module_names,
}


class HiddenState:
    """Follows one run of one loop."""

    def __init__(self, loop: Loop, inputs: ModelInputs) -> None:
        self._loop = loop
        self._inputs = inputs
        self._records = -1
        self._since = 0, 0  # the iterations and the steps that had really run, at the latest new extreme

    def obstacle(self, foreign: dict[str, bool], ran: tuple[int, int], rest: float, *, has_loader: bool) -> str:
        """Why the loop may not jump; or nothing. `foreign` has the names of libraries' objects: see `draws_unseen`."""
        use_of = functools.partial(accumulators.first_use_in_loop, frames.is_users.known(), self._loop.site[:2])
        if not foreign or (line := use_of(frozenset(foreign))) is None:
            return ""
        self._inputs.watch_indices()
        if self._records != self._inputs.records:
            self._records, self._since = self._inputs.records, ran
        iterations, steps = (now - then for now, then in zip(ran, self._since, strict=True))
        if iterations < rest or max(iterations, steps) < _FEWEST_STEPS:
            return f"line {line} is fed by a library, and the model's sizes and indices had not yet come to rest"
        unseen = frozenset(name for name, is_unseen in foreign.items() if is_unseen)
        if self._inputs.has_unbounded_sizes and not has_loader and (line := use_of(unseen)):
            return f"line {line} is fed by a library, which gives sizes with no known bound"
        return ""


def draws_unseen(value: Any) -> bool | None:
    """Whether it is compiled or a running generator, so that no hook sees its draws. None if it is no library's."""
    kind: Any = type(value)
    if kind is MethodType or kind is BuiltinFunctionType:
        return draws_unseen(value.__self__)
    if kind is GeneratorType:
        return True if value.gi_frame and _is_librarys(value.gi_frame.f_globals) else None
    if kind is FunctionType or issubclass(kind, ModuleType):
        module = value.__globals__ if kind is FunctionType else vars(value)
        return _is_compiled(module) if _is_librarys(module) else None
    return _of_class(kind)


@functools.lru_cache(maxsize=4096)
def _of_class(kind: type) -> bool | None:
    module = getattr(sys.modules.get(str(kind.__module__)), "__dict__", None)
    if issubclass(kind, (type, nn.Module, Tensor, dict, tuple)) or not _is_librarys(module):
        return None
    return _is_compiled(module or {})


def _is_librarys(module: Any) -> bool:
    file = module and module.get("__file__")
    if not isinstance(file, str) or frames.is_users[file] or is_ours(file):
        return False
    return str(module.get("__name__")).partition(".")[0] not in _STATELESS


def _is_compiled(module: dict[str, Any]) -> bool:
    return not str(module.get("__file__")).endswith(".py")
