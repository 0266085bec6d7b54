"""Gives the virtual GPU's operators their values.

Each operator first runs torch's own CUDA kernel, which checks the arguments, allocates, and launches nothing. Then its
values are computed on the CPU, or marked unknown. One that cannot be computed is marked unknown and reported.
"""

import os
import re
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..._core.facts.limits import LimitKind
from .. import private_torch
from ..operators import compute, costs, host
from ..operators.intercept import Arguments, Keywords, Operator, tensors_in, without
from ..operators.listener import Listener
from ..operators.skipping import partial
from ..operators.skipping.placeholders import Unknowns, is_integral, plain_placeholder
from ..operators.skipping.skipper import Skipper
from . import readback
from .allocations import Allocations, Contents
from .driver import READ_BACK, UNSUPPORTED, VirtualDriver
from .fills import Fills
from .headroom import Headroom
from .integer_budget import IntegerBudget

__all__ = ["GpuExecutor", "Listener", "is_out_of_memory"]

T = TypeVar("T")

_FILLS = ("fill", "zero")


class _PerThread(threading.local):
    inside_kernel = False
    last_flags = 0


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "CUDA error: out of memory" in str(error)


class GpuExecutor:
    def __init__(self, driver: VirtualDriver, listener: Listener, budget: costs.Budget | None) -> None:
        """With no budget, every value is computed."""
        self.driver = driver
        self.listener = listener
        self.budget = budget
        self.unknowns = Unknowns()
        self.allocations = Allocations()
        self.record: Callable[..., None] | None = None  # set while a CUDA graph is being captured
        self.trusts_empty = True  # false once kernels that are not seen may fill what `empty` makes
        self._headroom = Headroom(listener)
        self.fills = Fills(driver, self._headroom)
        self._skipper = Skipper(self.unknowns, listener)
        self.integer_budget = IntegerBudget(self._headroom, self.unknowns, self._skipper)
        self._thread = _PerThread()

    @property
    def is_muted(self) -> bool:
        return self._thread.inside_kernel

    def recorder(self) -> Callable[..., None] | None:
        """If the current stream is being captured, what takes a function and its arguments to call on each replay."""
        return self.record if self.record and private_torch.is_capturing() else None

    def allocate(self, operator: Operator, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
        """The handler for `empty` and `resize_`, which have no values."""
        if self._thread.inside_kernel:
            return operator.launch(keys, args, kwargs)
        with private_torch.no_torch_function():
            tensor = self.with_room(operator.launch, keys, args, kwargs)
            if operator.name == "resize":
                self.allocations.note_written(tensor, Contents.NOTHING)
            else:
                self.allocations.note_made(tensor, Contents.NOTHING)
                self._start_afresh(tensor)
                if record := self.recorder():
                    record(self._start_afresh, tensor)
                self.listener.allocated(tensor)
        return tensor

    def _start_afresh(self, tensor: Tensor) -> None:
        if self.trusts_empty:
            self.unknowns.clear(tensor)
        else:
            self.unknowns.mark(tensor, plain_placeholder(tensor))

    def run(self, operator: Operator, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
        """The handler for every other operator."""
        if self._thread.inside_kernel and operator.name != "nonzero":  # indexing by a mask asks for its count
            return operator.launch(keys, args, kwargs)
        with private_torch.no_torch_function():
            inputs = tensors_in((*args, *kwargs.values()))
            if operator.name in ("_local_scalar_dense", "equal"):
                result = self._read_scalar(operator, keys, args, inputs)
            elif readback.must_compute_first(operator):
                result = self._compute_then_allocate(operator, args, kwargs, inputs)
            else:
                result = self._allocate_then_compute(operator, keys, args, kwargs, inputs)
            if not self._thread.inside_kernel:
                self.listener.ran(operator, args, inputs, tensors_in([result]))
        return result

    def with_room(self, allocating: Callable[..., T], *args: Any) -> T:
        try:
            return allocating(*args)
        except RuntimeError as error:
            if not is_out_of_memory(error) or not self.listener.out_of_memory(error):
                raise
        return allocating(*args)

    def muted(self, function: Callable[..., T], *args: Any) -> T:
        """Run CUDA code for its checks and allocations alone."""
        outer, self._thread.inside_kernel = self._thread.inside_kernel, True
        self.driver.enter()
        try:
            return function(*args)
        finally:
            self._thread.last_flags = self.driver.leave()
            self._thread.inside_kernel = outer

    def _allocate_then_compute(
        self, operator: Operator, keys: Any, args: Arguments, kwargs: Keywords, inputs: list[Tensor]
    ) -> Any:
        record = self.recorder()
        if operator.name == "copy" and not record and self._skipper.is_skipped_upload(*args[:2]):
            self._skipper.skip_upload(*args[:2])
            return args[0]

        is_drawn = operator.is_random and not record
        seed = compute.draw_seed(operator, args, kwargs, _device(inputs, kwargs)) if is_drawn else 0
        try:
            result = self.with_room(self.muted, operator.launch, keys, args, kwargs)
        except RuntimeError as error:
            # A kernel that read zeros back from the GPU, or met an unsupported call, is not to be believed.
            is_ours = self._thread.last_flags & (READ_BACK | UNSUPPORTED) and operator.name != "copy"
            if not is_ours or is_out_of_memory(error) or "device-side assert" in str(error):
                raise
            return self._compute_then_allocate(operator, args, kwargs, inputs)

        fresh = without(tensors_in([result]), inputs)
        for output in fresh:
            self.allocations.note_made(output, Contents.DATA)
        if record:
            record(self._replay, operator, args, kwargs, result)
            for output in fresh:
                self.unknowns.mark(output, plain_placeholder(output))
        else:
            self._give_values(operator, args, kwargs, result, inputs, fresh, seed, may_defer=True)
        return result

    def _replay(self, operator: Operator, args: Arguments, kwargs: Keywords, result: Any) -> None:
        inputs, outputs = tensors_in((*args, *kwargs.values())), tensors_in([result])
        seed = 0
        if operator.is_random:
            seed = compute.draw_seed(operator, args, kwargs, _device(inputs, kwargs), advances=True)
        self._give_values(operator, args, kwargs, result, inputs, without(outputs, inputs), seed)
        self.listener.ran(operator, args, inputs, outputs)

    def _give_values(
        self,
        operator: Operator,
        args: Arguments,
        kwargs: Keywords,
        result: Any,
        inputs: list[Tensor],
        fresh: list[Tensor],
        seed: int,
        *,
        may_defer: bool = False,
    ) -> None:
        for output in fresh:
            self.unknowns.clear(output)
        written = operator.written(args, kwargs)
        for tensor in written:
            self.allocations.note_written(tensor, Contents.CONSTANT if operator.name in _FILLS else Contents.DATA)
        outputs = fresh + written
        overwritten = operator.overwritten(args, kwargs)
        read = without(inputs, overwritten)

        if self._trips_assertion(operator, args, kwargs):
            return
        if self.unknowns.among(read):
            if not partial.move(self.unknowns, operator, args, kwargs, result):
                self._skipper.skip(operator, args, kwargs, outputs)
        elif not self._is_affordable(operator, args, read, outputs) and not _uploads_integers(operator, args):
            self._skipper.skip(operator, args, kwargs, outputs)
        elif may_defer and not (self.budget or read or fresh) and self.fills.defer(operator, args, kwargs, seed):
            self._skipper.note_computed(overwritten)
        elif any(output.numel() for output in outputs) and self._admit(operator, args, kwargs, fresh, written):
            self.fills.cancel(overwritten, read)
            try:
                with host.plain_dispatch():
                    compute.store(result, compute.on_cpu(operator, args, kwargs, seed))
            except Exception:  # whatever went wrong in a CPU kernel is our limit, not the job's fault
                self.listener.met_limit(LimitKind.OPERATOR, operator.qualified_name)
                self._skipper.skip(operator, args, kwargs, outputs)
            else:
                self._skipper.note_computed(overwritten)
                if self.budget:
                    self.integer_budget.trim(outputs)

    def _admit(
        self, operator: Operator, args: Arguments, kwargs: Keywords, fresh: list[Tensor], written: list[Tensor]
    ) -> bool:
        """Whether to compute these outputs. If not, they have been marked, or in exact mode the process has ended."""
        needed_bytes = self._headroom.lacks(fresh, written)
        outputs = fresh + written
        if self.budget and outputs[0].is_cuda:
            return self.integer_budget.admit(operator, args, kwargs, outputs, has_room=not needed_bytes)
        if needed_bytes:
            self._headroom.refuse(f"the values of `{operator.name}`", needed_bytes)
        return True

    def _compute_then_allocate(
        self, operator: Operator, args: Arguments, kwargs: Keywords, inputs: list[Tensor]
    ) -> Any:
        device = _device(inputs, kwargs)
        readback.require_one_device(operator, args, kwargs, device)
        record = self.recorder()
        if record and readback.waits_for_gpu(operator, kwargs):
            torch.cuda.current_stream().synchronize()  # which a capture forbids
        is_known = not self._trips_assertion(operator, args, kwargs) and not self.unknowns.among(inputs)
        is_known = is_known and ("linalg" not in operator.name or self._is_affordable(operator, args, inputs, inputs))
        with host.plain_dispatch():
            try:
                values = compute.on_cpu(operator, args, kwargs, 0) if is_known else None
            except RuntimeError as error:  # any other error is one that CUDA raises too
                if not re.search(r"not implemented on the CPU|from the 'CPU' backend", str(error)):
                    raise
                self.listener.met_limit(LimitKind.OPERATOR, operator.qualified_name)
                is_known = False
            if not is_known:
                values = readback.guess_shapes(operator, args, kwargs, self.unknowns)
        allocation = (readback.allocate, operator, args, kwargs, values, device)
        result = self.muted(*allocation) if self._thread.inside_kernel else self.with_room(self.muted, *allocation)
        for output in without(tensors_in([result]), inputs):
            self.allocations.note_made(output, Contents.DATA)
        if record:
            record(self._replay, operator, args, kwargs, result)
        if is_known:
            with host.plain_dispatch():
                compute.store(result, values)
            for output in tensors_in([result]):
                self.unknowns.clear(output)
            if self.budget:
                self.integer_budget.trim(tensors_in([result]))
        else:
            self._skipper.skip(operator, args, kwargs, tensors_in([result]))
        return result

    def _read_scalar(self, operator: Operator, keys: Any, args: Arguments, inputs: list[Tensor]) -> Any:
        self.with_room(self.muted, operator.launch, keys, args, {})  # a pending assertion surfaces here
        return self._skipper.read_scalar(operator, args, inputs)

    def _is_affordable(self, operator: Operator, args: Arguments, inputs: list[Tensor], outputs: list[Tensor]) -> bool:
        return self.budget is None or self.budget.allows(operator, args, inputs, outputs)

    def _trips_assertion(self, operator: Operator, args: Arguments, kwargs: Keywords) -> bool:
        violation = self._skipper.first_violation(operator, args, kwargs)
        if violation is None:
            return False
        os.write(2, violation.message.encode())
        self.listener.asserted(operator, violation)
        at_once = self.listener.wants_blocking_launches or os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"
        self.driver.trip_assert(at_once)
        if at_once:
            private_torch.synchronize()
        return True


def _uploads_integers(operator: Operator, args: Arguments) -> bool:
    """However many they are, their span is worth having."""
    return operator.name == "copy" and isinstance(args[1], Tensor) and not args[1].is_cuda and is_integral(args[0])


def _device(inputs: list[Tensor], kwargs: Keywords) -> torch.device:
    return next((tensor.device for tensor in inputs if tensor.is_cuda), kwargs.get("device") or torch.device("cuda"))
