"""Stands between the job and each of its calls of torch, above autograd, and makes a call that fails work."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ....._core import patching
from ....operators.skipping.placeholders import Unknowns
from ....probe import events
from ....probe.tracking.autograd import nodes_behind
from ....probe.tracking.tensor_origins import is_plain
from ....virtual_gpu.executor import is_out_of_memory
from . import devices, dtypes
from .call import TorchCall
from .draws import Draws
from .precision import Precision

_FREED = "cudamedic: freed"
# These take a target of a wider type, and fail only in the backward pass.
_LENIENT_LOSSES = ("mse_loss", "smooth_l1_loss", "huber_loss")


class Reconciler(TorchFunctionMode):
    def __init__(self, unknowns: Unknowns, precision: Precision, *, forgets_freed_graphs: bool) -> None:
        super().__init__()
        self._unknowns = unknowns
        self._precision = precision
        self._forgets_freed_graphs = forgets_freed_graphs
        self._draws = Draws()

    def install(self) -> None:
        self._draws.install()
        devices.install()
        dtypes.install()
        patching.replace(threading.Thread, "run", self._within)  # as DataParallel's copies do
        events.backward.around(self._run_backward)
        self.__enter__()

    def _within(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self:
            return function(*args, **kwargs)

    def _run_backward(
        self, run: Callable[..., Any], roots: Any, seeds: Any, keeps_graph: bool, *args: Any, **kwargs: Any
    ) -> Any:
        gradients = self._within(run, roots, seeds, keeps_graph, *args, **kwargs)  # for a custom Function's `backward`
        if self._forgets_freed_graphs and not keeps_graph:
            for node in nodes_behind((root for root in roots if isinstance(root, Tensor)), oldest_first=False):
                node.metadata[_FREED] = True
        return gradients

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = TorchCall(function, tuple(args), kwargs or {})
        if call.name in ("__get__", "__set__", "backward", "grad"):
            return call.run()
        result = self._reconciled(call)
        self._precision.note_call(call, result)
        return result

    def _reconciled(self, call: TorchCall) -> Any:
        if call.name in ("numpy", "__array__"):
            return self._as_array(call)
        if call.name == "pin_memory" and call.args[0].is_cuda:
            return call.args[0]
        if self._forgets_freed_graphs and not call.is_in_place:
            call = call.with_tensors(_without_freed_graph)
        if call.name in _LENIENT_LOSSES:
            call = dtypes.as_one_float_type(call, self._unknowns) or call
        try:
            return self._draws.run(call)
        except (RuntimeError, TypeError, IndexError, ValueError) as error:
            if is_out_of_memory(error) or "device-side assert" in str(error):
                raise
            for result in self._retry(call, str(error)):
                return result
            raise

    def _retry(self, call: TorchCall, message: str) -> list[Any]:
        """The result of the first way that works, if one does."""
        gathered = devices.gathered(call, message)
        attempts = dtypes.attempts(gathered, message, self._unknowns)
        for attempt in (gathered, *attempts):
            try:
                result = attempt.run()
            except (RuntimeError, TypeError, IndexError, ValueError):
                continue
            devices.return_statistics(call, attempt)
            return [result]
        return []

    def _as_array(self, call: TorchCall) -> Any:
        """It shares the tensor's memory, as it does on the CPU."""
        tensor = call.args[0].detach()
        if tensor.is_cuda and is_plain(tensor) and tensor.numel() and not self._unknowns.get(tensor):
            length = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
            memory: Any = (ctypes.c_char * (length * tensor.itemsize)).from_address(tensor.data_ptr())
            memory.owner = tensor
            tensor = torch.frombuffer(memory, dtype=tensor.dtype).as_strided(tensor.shape, tensor.stride())
        return call.function(tensor.cpu(), *call.args[1:], **call.kwargs)


def _without_freed_graph(tensor: Tensor) -> Tensor:
    """What an earlier step computed is a constant to this one."""
    node: Any = tensor.grad_fn
    return tensor.detach() if node is not None and _FREED in node.metadata else tensor
