"""Computes the first few samples of a batch where the whole is skipped, and keeps them in the tensor's own bytes.

The tensor stays unknown, and the job never sees them. They serve to prove what holds for the whole batch if it holds
for a part: that a sum is nan, or that a probability is out of range.
"""

import contextlib
import functools
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...private_torch import is_held_only_by_torch, storage_id
from .. import compute, costs, host
from ..intercept import Arguments, Keywords, Operator, map_values, tensors_in, without
from . import rows
from .placeholders import Unknowns

_SECONDS = 0.8  # nominal: an image through a ResNet-101
_WHOLE_SECONDS = 0.02  # for an operator that may be working on a weight, as autocast's casts are
_SAMPLES = 2
_SHARE_OF_LARGE_BATCH = 32
_INPUT_BYTES = costs.MIB  # more samples than the first are taken only while they are small
_RELEASED_BYTES = costs.MIB // 8  # the samples of one tensor, from which it is worth giving their pages back
_TRIMMED_BYTES = costs.MIB  # and those of the CPU's temporaries too


class Computed(NamedTuple):
    """As the CPU sees them."""

    operands: list[Tensor]
    result: Tensor


class _Axis(NamedTuple):
    """Where the batch lies in a tensor. A reshape may have merged it with the dimensions on either side."""

    dimension: int
    inner: int  # the rows in a run that belongs to one sample


class _NotAtHandError(Exception):
    pass


class FirstSamples:
    def __init__(self, unknowns: Unknowns, batch_size: int, sample_bytes: int) -> None:
        self._unknowns = unknowns
        self._batch_size = batch_size
        wanted = max(_SAMPLES, batch_size // _SHARE_OF_LARGE_BATCH)
        self._count = min(wanted, max(_INPUT_BYTES // max(sample_bytes, 1), 1), batch_size)
        self._seconds_left = _SECONDS
        # These go by storage. A wrong guess of a stride only means that other rows are computed.
        self._strides: dict[int, int] = {}  # from one sample to the next, in bytes
        self._sampled: set[int] = set()
        self._whole: set[int] = set()
        self._read: dict[int, weakref.ref[Tensor]] = {}  # the large ones whose samples an operator has taken

    def forget(self, tensor: Tensor) -> None:
        """Something else has written it, or is about to."""
        storage = storage_id(tensor)
        self._sampled.discard(storage)
        self._whole.discard(storage)
        self._strides.pop(storage, None)
        self._read.pop(storage, None)
        if self._batch_size in tensor.shape:
            self._strides[storage] = tensor.stride(tensor.shape.index(self._batch_size)) * tensor.itemsize

    def rows_of(self, tensor: Tensor) -> Tensor | None:
        """A view of its first samples, if they have been computed."""
        with host.plain_dispatch(), contextlib.suppress(_NotAtHandError):
            if storage_id(tensor) in self._whole:
                return tensor
            if axis := self._axis_of(tensor):
                self._require_samples(tensor, axis)
                return self._first(tensor, axis).squeeze((axis.dimension, axis.dimension + 2))
        return None

    def compute(self, operator: Operator, args: Arguments, kwargs: Keywords, outputs: list[Tensor]) -> Computed | None:
        """Before the outputs are marked. Only the first of them gets values."""
        found, axis = None, None
        if outputs and outputs[0].is_cuda and self._seconds_left > 0:
            # Whatever goes wrong in a CPU kernel, the values are only left unknown.
            with host.plain_dispatch(), contextlib.suppress(Exception):
                self._release_samples(tensors_in(args))
                found, axis = self._compute(operator, args, kwargs, outputs[0])
        for output in outputs:
            self.forget(output)
        if found and axis is None:
            self._whole.add(storage_id(outputs[0]))
        elif axis and outputs[0].dim():
            self._strides[storage_id(outputs[0])] = _stride_bytes(outputs[0], axis)
            self._sampled.add(storage_id(outputs[0]))
        return found

    def _release_samples(self, inputs: list[Tensor]) -> None:
        """Gives the host back the pages of those that only wait for the backward pass, which is not sampled."""
        if any(each.nbytes * self._count >= _TRIMMED_BYTES * self._batch_size for each in inputs):
            host.trim_heap()
        for storage, held in self._read.copy().items():
            if is_held_only_by_torch(held) and (tensor := held()) is not None:
                if not self._unknowns.has_right_bytes(tensor) and host.covers_storage(tensor):
                    host.zero_lazily(tensor)
                self._sampled.discard(storage)
                del self._read[storage]
        for tensor in inputs:
            if (
                storage_id(tensor) in self._sampled
                and tensor.nbytes * self._count >= _RELEASED_BYTES * self._batch_size
            ):
                self._read[storage_id(tensor)] = weakref.ref(tensor if tensor._base is None else tensor._base)

    def _compute(
        self, operator: Operator, args: Arguments, kwargs: Keywords, output: Tensor
    ) -> tuple[Computed, _Axis | None]:
        overwritten = operator.overwritten(args, kwargs)
        read = without(tensors_in(args), overwritten)
        is_reduced = operator.name in rows.LOSSES and not output.dim()
        if len(operator.out_names) > 1 or not (is_reduced or host.covers_storage(output)) or 0 in output.stride():
            raise _NotAtHandError
        is_light = not is_reduced and not costs.is_dense_arithmetic(operator) and self._batch_size not in output.shape
        if (
            is_light
            and all(map(self._is_whole, read))
            and costs.seconds(operator, args, read, [output]) <= _WHOLE_SECONDS
        ):
            axis, part = None, host.view(output)
        else:
            lead, axis = self._lead(read[1:] if operator.name == "addmm" else read or [output])
            cut = functools.partial(self._cut, inner=axis.inner, overwritten=overwritten)
            if (found := rows.cut_down(operator, args, kwargs, output, lead, axis.dimension, cut)) is None:
                raise _NotAtHandError
            args, axis = found[0], axis._replace(dimension=found[1])
            part = self._first(host.view(output), axis) if output.dim() else output

        unread = 1 if overwritten and not operator.out_names else 0
        lowered = (*map(host.lower, args[:unread]), *map_values(self._lower, args[unread:]))
        operands = tensors_in(lowered[unread:])
        self._seconds_left -= costs.seconds(operator, lowered, operands, [_merged(part, axis)])
        if self._seconds_left < 0:
            raise _NotAtHandError
        blank = torch.empty(0, dtype=output.dtype, device=host.CPU)
        keywords = {
            name: blank if value is output else map_values(self._lower, value) for name, value in kwargs.items()
        }
        result = tensors_in([compute.on_cpu(operator, lowered, keywords, len(self._strides))])[0]
        if part is output and not is_reduced:
            raise _NotAtHandError
        if part is not output and result.data_ptr() != part.data_ptr():
            result = result.to(output.dtype)
            part.copy_(result.reshape(part.shape))
        return Computed(operands, result), axis

    def _lead(self, operands: list[Tensor]) -> tuple[Tensor, _Axis]:
        """The operand that tells where the batch lies."""
        sampled = [each for each in operands if not self._is_whole(each)]
        lead = sampled[0] if sampled else operands[0]
        if axis := self._axis_of(lead):
            return lead, axis
        if sampled or len(lead) % self._batch_size:
            raise _NotAtHandError
        return lead, _Axis(0, len(lead) // self._batch_size)

    def _axis_of(self, tensor: Tensor) -> _Axis | None:
        stride_bytes = self._strides.get(storage_id(tensor), 0)
        for dimension, (size, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
            inner, rest = divmod(stride_bytes, stride * tensor.itemsize or 1)
            if stride and inner and not rest and size % (inner * self._batch_size) == 0:
                return _Axis(dimension, inner)
        return None

    def _first(self, tensor: Tensor, axis: _Axis) -> Tensor:
        """A view, with three dimensions in the place of one."""
        split = tensor.unflatten(axis.dimension, (-1, self._batch_size, axis.inner))
        return split.narrow(axis.dimension + 1, 0, self._count)

    def _cut(self, tensor: Tensor, dimension: int, *, inner: int, overwritten: list[Tensor]) -> Tensor:
        axis = _Axis(dimension, inner)
        if not self._is_whole(tensor) and without([tensor], overwritten):
            self._require_samples(tensor, axis)
        return _merged(self._first(host.lower(tensor), axis), axis)

    def _require_samples(self, tensor: Tensor, axis: _Axis) -> None:
        """That the rows along this axis are those that were computed, in whatever way the job has viewed them."""
        storage, stride_bytes = storage_id(tensor), _stride_bytes(tensor, axis)
        if storage not in self._sampled or self._strides[storage] != stride_bytes:
            raise _NotAtHandError
        period = stride_bytes // tensor.itemsize * self._batch_size
        one = self._first(tensor, axis).select(axis.dimension + 1, 0)
        within = [(size - 1) * stride for size, stride in zip(one.shape, one.stride(), strict=True) if stride % period]
        if (tensor.storage_offset() % period + sum(within)) * tensor.itemsize >= stride_bytes:
            raise _NotAtHandError

    def _is_whole(self, tensor: Tensor) -> bool:
        return self._unknowns.get(tensor) is None or storage_id(tensor) in self._whole

    def _lower(self, value: Any) -> Any:
        if isinstance(value, Tensor) and not self._is_whole(value):
            raise _NotAtHandError
        return host.lower(value)


def _stride_bytes(tensor: Tensor, axis: _Axis) -> int:
    return tensor.stride(axis.dimension) * axis.inner * tensor.itemsize


def _merged(first: Tensor, axis: _Axis | None) -> Tensor:
    return first.flatten(axis.dimension, axis.dimension + 2) if axis and first.dim() else first
