"""Sees each operator that the job calls, and hands those on labelled tensors to the executor.

This is a dispatch mode, which the virtual GPU avoids because it changes a job's memory. Here that is not measured, and
a mode leaves the calls inside the CPU's kernels alone.
"""

import enum
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .. import private_torch
from ..operators.intercept import Arguments, Keywords, Operator, tensors_in
from .executor import CpuExecutor, has_storage
from .labels import HOST, gpu_of, making_on, thread

_Key = torch._C.DispatchKey
# The rules on values and costs go by the names of CUDA's kernels.
_CUDA_NAMES = {
    "convolution": "cudnn_convolution",
    "mkldnn_rnn_layer": "_cudnn_rnn",
    "mkldnn_rnn_layer_backward": "_cudnn_rnn_backward",
    "_scaled_dot_product_flash_attention_for_cpu": "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_flash_attention_for_cpu_backward": "_scaled_dot_product_flash_attention_backward",
}
_FILLED = ("empty", "zeros", "ones", "full")
# These are made of other operators, and the rules are written for those.
_OPENED = {
    *("_to_copy", "clone", "embedding", "index_put", "zeros", "ones", "full", "rand", "randn", "new_empty_strided"),
    "allclose",
    *(f"{name}_like" for name in _FILLED),
    *(f"new_{name}" for name in _FILLED),
}
_VALUELESS = {"set", "resize", "_unsafe_view", "_reshape_alias", "unsafe_split", "is_set_to", "_fused_sdp_choice"}
_NOT_ARITHMETIC = ("prim", "profiler")
_COLLECTIVES = ("c10d", "_c10d_functional")


class _Route(enum.Enum):
    PLAIN = enum.auto()
    UNSEEN = enum.auto()
    EXECUTOR = enum.auto()


@functools.cache
def _plan(overload: Any) -> tuple[Operator | None, Any]:
    """The operator, and its route or else the dispatch key of the kernel to follow it into."""
    if overload.namespace in _NOT_ARITHMETIC or not torch._C._dispatch_has_kernel(overload.name()):
        return None, _Route.PLAIN
    operator = Operator(overload.name(), None)
    operator.name = _CUDA_NAMES.get(operator.name, operator.name)
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, overload.name())
    if overload.namespace in _COLLECTIVES:
        return operator, _Route.UNSEEN
    if has_kernel(_Key.CompositeImplicitAutograd) and not has_kernel(_Key.CPU):  # seen only in inference mode
        return operator, _Key.CompositeImplicitAutograd
    if overload.is_view or torch.Tag.inplace_view in overload.tags or operator.name in _VALUELESS:
        return None, _Route.PLAIN
    for key in (_Key.CompositeExplicitAutograd, _Key.CompositeExplicitAutogradNonFunctional):
        if operator.name in _OPENED and has_kernel(key):
            return operator, key
    return operator, _Route.EXECUTOR


class Router(TorchDispatchMode):
    def __init__(self, executor: CpuExecutor) -> None:
        super().__init__()
        self._executor = executor

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would import it, which takes seconds

    def enter_thread(self) -> None:
        torch._C._push_on_torch_dispatch_stack(self)

    def __torch_dispatch__(self, overload: Any, types: Any, args: Arguments = (), kwargs: Any = None) -> Any:
        if any(kind.__torch_dispatch__ is not torch._C._disabled_torch_dispatch_impl for kind in types):
            # a subclass goes first, and its own calls come back here
            return NotImplemented
        operator, route = _plan(overload)
        kwargs = kwargs or {}
        with private_torch.no_torch_function():
            if operator is None:
                return overload(*args, **kwargs)
            inputs = tensors_in((*args, *kwargs.values()))
            source = next((gpu for tensor in inputs if (gpu := gpu_of(tensor)) != HOST), HOST)
            gpu = source if thread.destination is None else thread.destination
            if not inputs and thread.destination is None and private_torch.is_in_backward():
                gpu = thread.current_gpu  # a backward formula starts from zeros
            device = kwargs.get("device")
            if gpu == source == HOST or (device is not None and device.type != "cpu"):
                return overload(*args, **kwargs)
            is_strided = kwargs.get("layout") in (None, torch.strided) and all(map(has_storage, inputs))
            if route is _Route.UNSEEN or not is_strided:
                return self._executor.run_unseen(operator, args, kwargs, inputs, gpu)
            if route is not _Route.EXECUTOR:
                return self._follow_into(functools.partial(overload._op_dk, route, *args, **kwargs), route, gpu)
            return self.replacement(operator, args, kwargs, inputs, gpu)

    def _follow_into(self, call: Callable[[], Any], key: Any, gpu: int) -> Any:
        self.enter_thread()
        try:
            if key == _Key.CompositeImplicitAutograd:
                return call()
            with making_on(gpu):
                return call()
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    def replacement(self, operator: Operator, args: Arguments, kwargs: Keywords, inputs: Any, gpu: int) -> Any:
        """The probe reads a failing call from the frame of this name."""
        return self._executor.run(operator, args, kwargs, inputs, gpu)
