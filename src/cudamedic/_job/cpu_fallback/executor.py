"""Runs the operators on labelled tensors: with CUDA's assertions, and skipping what `auto` mode skips on a virtual GPU.

A skipped result is allocated but never written, so it takes address space and no RAM. The job's other tensors are left
to torch.
"""

import os
from typing import Any

import torch
from torch import Tensor

from ..operators import costs, host
from ..operators.intercept import Arguments, Keywords, Operator, map_values, tensors_in, without
from ..operators.listener import Listener
from ..operators.skipping import partial
from ..operators.skipping.placeholders import plain_placeholder
from ..operators.skipping.skipper import Skipper
from . import kernels
from .labels import HOST, Held, LabelledUnknowns, gpu_of, label
from .meta_shapes import Outline, Outlines

_ALLOCATORS = ("empty", "empty_strided")
_FILLED_ELEMENTS = 4096  # a skipped result this small holds its placeholder, for code that reads its bytes


class CpuExecutor:
    def __init__(self, listener: Listener, *, skips_heavy_values: bool) -> None:
        self.listener = listener
        self.budget = costs.Budget(lambda: Held.now_bytes) if skips_heavy_values else None
        self.unknowns = LabelledUnknowns()
        self._outlines = Outlines()
        self._skipper = Skipper(self.unknowns, listener)

    def run(self, operator: Operator, args: Arguments, kwargs: Keywords, inputs: list[Tensor], gpu: int) -> Any:
        """What it makes goes on `gpu`."""
        if operator.name in _ALLOCATORS:
            tensor = operator.overload(*args, **kwargs)
            self.adopt([tensor], gpu)
            self.listener.allocated(tensor)
            return tensor
        written = operator.written(args, kwargs)
        if operator.name != "copy":  # torch's C++ makes its own buffers where it believes their inputs to be
            self.adopt(written, gpu, keeps_values=True)
        kernels.refuse_as_cuda_does(operator, inputs)
        self._assert_as_cuda_does(operator, args, kwargs)
        if operator.name in ("_local_scalar_dense", "equal"):
            result = self._skipper.read_scalar(operator, args, inputs)
        else:
            result = self._compute_or_skip(operator, args, kwargs, inputs, written, gpu)
        if operator.name.startswith("_foreach") and written:  # its CUDA kernel does this itself
            torch.autograd.graph.increment_version(written)
        self.listener.ran(operator, args, inputs, tensors_in([result]))
        return result

    def run_unseen(self, operator: Operator, args: Arguments, kwargs: Keywords, inputs: list[Tensor], gpu: int) -> Any:
        """For collectives, and for sparse and nested tensors. They always run, and the probe is not told."""
        result = operator.overload(*args, **kwargs)
        outputs = [tensor for tensor in tensors_in([result]) if has_storage(tensor)]
        self.adopt(without(outputs, inputs), gpu)
        if self.unknowns.among([tensor for tensor in inputs if has_storage(tensor)]):
            for output in outputs:
                self.unknowns.mark(output, plain_placeholder(output))
        return result

    def adopt(self, tensors: list[Tensor], gpu: int, *, keeps_values: bool = False) -> None:
        """Label those that have no label yet."""
        for tensor in tensors:
            if gpu != HOST and gpu_of(tensor) == HOST:
                placeholder = self.unknowns.get(tensor) if keeps_values else None
                label(tensor.untyped_storage(), gpu)
                self.unknowns.mark_storage(tensor.untyped_storage()._cdata, placeholder)

    def _compute_or_skip(
        self,
        operator: Operator,
        args: Arguments,
        kwargs: Keywords,
        inputs: list[Tensor],
        written: list[Tensor],
        gpu: int,
    ) -> Any:
        overwritten = operator.overwritten(args, kwargs)
        read = without(inputs, overwritten)
        is_known = not self.unknowns.among(read) and not (
            operator.name == "copy" and self._skipper.is_skipped_upload(*args[:2])
        )
        outline = None
        if is_known and self.budget:
            outline = None if written else self._outlines.of(operator, args, kwargs)
            outputs = tensors_in([outline.result]) if outline else written
            is_known = not outputs or self.budget.allows(operator, args, read, outputs)
        if is_known:
            result = kernels.call(operator, args, kwargs, inputs)
            self.adopt(_made(operator, result, inputs), gpu)
            for tensor in overwritten:
                if self.unknowns.get(tensor) is not None and host.covers_storage(tensor):
                    self.unknowns.clear(tensor)
            return result

        result = self._allocate(operator, args, kwargs, inputs, outline or self._outlines.of(operator, args, kwargs))
        made = _made(operator, result, inputs)
        self.adopt(made, gpu)
        if not (self.unknowns.among(read) and partial.move(self.unknowns, operator, args, kwargs, result)):
            self._skip(operator, args, kwargs, made + written)
        return result

    def _allocate(
        self, operator: Operator, args: Arguments, kwargs: Keywords, inputs: list[Tensor], outline: Outline | None
    ) -> Any:
        if outline and not self._outlines.has_wrong_types(operator, args, kwargs, inputs):
            return outline.allocate(inputs)
        # The true kernel words the error, if the call is at fault, and otherwise finds a shape.
        written = operator.written(args, kwargs)

        def stand_in(value: Any) -> Any:
            is_read = isinstance(value, Tensor) and not any(value is tensor for tensor in written)
            return self._stand_in(value) if is_read else value

        return kernels.call(operator, map_values(stand_in, args), kwargs, inputs)

    def _stand_in(self, tensor: Tensor) -> Tensor:
        placeholder = self.unknowns.get(tensor)
        if placeholder is None or self.unknowns.is_known_in_part(tensor):
            return tensor
        element = torch.tensor(placeholder.value, device=host.CPU).to(tensor.dtype)
        if tensor.dtype != torch.bool or placeholder.certain or not tensor.numel():
            return element.expand(tensor.shape)
        mask = element.expand(tensor.shape).contiguous()
        mask.view(-1)[0] = True  # code rarely expects that a mask selects nothing
        return mask

    def _skip(self, operator: Operator, args: Arguments, kwargs: Keywords, outputs: list[Tensor]) -> None:
        self._skipper.skip(operator, args, kwargs, outputs)
        for output in outputs:
            is_small = output.is_cuda and output.numel() <= _FILLED_ELEMENTS and 0 not in output.stride()
            if is_small and (placeholder := self.unknowns.get(output)):
                output.copy_(torch.tensor(placeholder.value, device=host.CPU))

    def _assert_as_cuda_does(self, operator: Operator, args: Arguments, kwargs: Keywords) -> None:
        try:
            violation = self._skipper.first_violation(operator, args, kwargs)
        except (IndexError, RuntimeError):  # the arguments do not fit each other, as the kernel is about to say
            return
        if violation is None:
            return
        # CUDA checks the shapes and types before any value.
        bad = violation.rule.values
        harmless = map_values(lambda value: torch.zeros_like(value) if value is bad else value, args)
        inputs = tensors_in((*harmless, *kwargs.values()))
        if violation.rule.kind in ("label", "index") and violation.rule.high >= 0:
            self._allocate(operator, harmless, kwargs, inputs, self._outlines.of(operator, harmless, kwargs))
        os.write(2, violation.message.encode())
        self.listener.asserted(operator, violation)
        raise RuntimeError("CUDA error: device-side assert triggered")


def has_storage(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized or tensor.is_meta)


def _made(operator: Operator, result: Any, inputs: list[Tensor]) -> list[Tensor]:
    """The new tensors that CUDA would leave on the GPU."""
    made = [tensor for tensor in without(tensors_in([result]), inputs) if has_storage(tensor)]
    return made[:1] if operator.name == "_pack_padded_sequence" else made
