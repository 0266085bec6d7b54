"""Keeps a large model out of host memory in `auto` mode. This is the one place where work on the CPU is skipped.

Once a job holds many weights, the large ones are not initialised or cast: they read as zeros that occupy no RAM,
and are marked unknown. The job's data, and the weights of a small model, stay real.
"""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...._core.patching import replace
from ... import private_torch
from .. import host
from ..costs import MIB
from ..intercept import Arguments, Interceptor, Keywords, Operator
from .placeholders import ORDINARY, Unknowns

RELAYS_ERRORS = True  # see _core/patching.py

_REAL_WEIGHT_BYTES = 256 * MIB
_LARGE_BYTES = MIB
_ATTRIBUTE = "_cudamedic_large_weight"
_RANDOM_FILLS = ("aten::uniform_", "aten::normal_")
_ADJUSTMENTS = ("aten::erfinv_", "aten::mul_.Tensor", "aten::add_.Tensor", "aten::div_.Tensor", "aten::clamp_")


def is_large_weight(tensor: Tensor) -> bool:
    return hasattr(tensor.untyped_storage(), _ATTRIBUTE)


class LargeWeights:
    def __init__(self, interceptor: Interceptor, unknowns: Unknowns, on_skip: Callable[[], None]) -> None:
        self._interceptor = interceptor
        self._unknowns = unknowns
        self._on_skip = on_skip
        self._live_bytes = 0

    def install(self) -> None:
        torch.nn.modules.module.register_module_parameter_registration_hook(self._register)
        replace(torch.nn.init, "_no_grad_trunc_normal_", self._truncated_normal)

    def _register(self, _module: torch.nn.Module, _name: str, weight: Any) -> None:
        if type(weight) is not torch.nn.Parameter or not weight.is_cpu or weight.layout != torch.strided:
            return
        self._live_bytes += weight.nbytes
        # A weak reference to the weight itself would make `torch.utils.swap_tensors` refuse it.
        weakref.finalize(weight.untyped_storage(), self._release, weight.nbytes)
        if self._live_bytes > _REAL_WEIGHT_BYTES and weight.nbytes >= _LARGE_BYTES and weight.is_floating_point():
            setattr(weight.untyped_storage(), _ATTRIBUTE, True)
            # Only now, since it slows these operators for all CPU tensors.
            self._interceptor.replace([*_RANDOM_FILLS, *_ADJUSTMENTS, "aten::copy_"], "CPU", self._on_cpu)

    def _release(self, size: int) -> None:
        self._live_bytes -= size

    def _on_cpu(self, operator: Operator, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
        target = args[0]
        if type(target) in (Tensor, torch.nn.Parameter) and target.nbytes >= _LARGE_BYTES:
            with private_torch.no_torch_function():
                if self._skips(operator, target, args):
                    return target
        if "other" in operator.positions or "src" in operator.positions:
            args = (target, _as_tensor(args[1]), *args[2:])
        return operator.kernel.call_boxed(keys, *args, **kwargs)

    def _skips(self, operator: Operator, target: Tensor, args: Arguments) -> bool:
        is_unknown = self._unknowns.get(target) is not None
        if operator.qualified_name in _ADJUSTMENTS:
            return is_unknown and is_large_weight(target)
        if not host.can_zero_lazily(target):
            return False
        if operator.name == "copy":
            source = args[1]
            if not isinstance(source, Tensor) or source.shape != target.shape or self._unknowns.get(source) is None:
                self._unknowns.clear(target)
                return False
        elif not is_large_weight(target):
            return False
        self._forget_values(target)
        return True

    def _forget_values(self, tensor: Tensor) -> None:
        host.zero_lazily(tensor)
        self._unknowns.mark(tensor, ORDINARY)
        self._on_skip()

    def _truncated_normal(self, original: Callable[..., Tensor], tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """torch draws again until every value is in range, which a placeholder may never be."""
        if type(tensor) in (Tensor, torch.nn.Parameter) and (tensor.is_cuda or is_large_weight(tensor)):
            with torch.no_grad():
                tensor.normal_()
            if self._unknowns.get(tensor) is not None:
                return tensor
            if tensor.is_cuda:  # its own draws may be skipped halfway
                with torch.no_grad():
                    return tensor.copy_(original(torch.empty_like(tensor, device=host.CPU), *args[:4]))
        return original(tensor, *args, **kwargs)


def _as_tensor(value: Any) -> Tensor:
    """A number as the second operand of an in-place operator, at the full width that torch gives it."""
    if isinstance(value, Tensor):
        return value
    dtype = {float: torch.float64, complex: torch.complex128}.get(type(value))
    return torch.tensor(value, dtype=dtype, device=host.CPU)
