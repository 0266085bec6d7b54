"""Computes the first few samples of a batch where the whole is skipped, and keeps them in the tensor's own bytes.

The tensor stays unknown, and the job never sees them. They serve to prove what holds for the whole batch if it holds
for a part: that a sum is nan, or that a probability is out of range.
"""

import contextlib
from typing import Any, NamedTuple

from torch import Tensor

from ...private_torch import storage_id
from .. import compute, costs, host
from ..intercept import Arguments, Keywords, Operator, map_values, tensors_in, without
from . import rows
from .placeholders import Unknowns

_SECONDS = 0.8  # nominal: two images through a ResNet-50
_WHOLE_SECONDS = 0.02  # for an operator that may be working on a weight, as autocast's casts are
_SAMPLES = 2
_SHARE_OF_LARGE_BATCH = 32


class Computed(NamedTuple):
    """As the CPU sees them."""

    operands: list[Tensor]
    result: Tensor


class _NotAtHandError(Exception):
    pass


class FirstSamples:
    def __init__(self, unknowns: Unknowns, batch_size: int) -> None:
        self._unknowns = unknowns
        self._batch_size = batch_size
        self._count = min(max(_SAMPLES, batch_size // _SHARE_OF_LARGE_BATCH), batch_size)
        self._right_up_to: dict[int, int] = {}  # by storage: the address at which its stale bytes begin
        self.seconds_left = _SECONDS

    def forget(self, tensor: Tensor) -> None:
        self._right_up_to.pop(storage_id(tensor), None)

    def rows_of(self, tensor: Tensor) -> Tensor | None:
        """A view of its first samples, if they have been computed."""
        with host.plain_dispatch(), contextlib.suppress(_NotAtHandError):
            first = self._cut(tensor)
            self._lower(first)
            return first
        return None

    def compute(self, operator: Operator, args: Arguments, kwargs: Keywords, outputs: list[Tensor]) -> Computed | None:
        """Before the outputs are marked. Only the first of them gets values."""
        found, end = None, 0
        if outputs and outputs[0].is_cuda:
            # Whatever goes wrong in a CPU kernel, the values are only left unknown.
            with host.plain_dispatch(), contextlib.suppress(Exception):
                found, end = self._compute(operator, args, kwargs, outputs[0])
        for output in outputs:
            self.forget(output)
        if end:
            self._right_up_to[storage_id(outputs[0])] = end
        return found

    def _compute(self, operator: Operator, args: Arguments, kwargs: Keywords, output: Tensor) -> tuple[Computed, int]:
        overwritten = operator.overwritten(args, kwargs)
        read = without(tensors_in(args), overwritten)
        is_reduced = operator.name in rows.LOSSES and not output.dim()
        if not is_reduced and not host.covers_storage(output):
            raise _NotAtHandError
        is_light = not costs.is_dense_arithmetic(operator) and not operator.out_names
        is_light = is_light and costs.seconds(operator, args, read, [output]) <= _WHOLE_SECONDS
        if is_light and (not output.dim() or output.shape[0] != self._batch_size) and all(map(self._is_right, read)):
            cut_args, part = args, output
        elif cut := rows.first_rows(operator, args, kwargs, output, self._cut):
            cut_args, part = cut, output if is_reduced else self._cut(output)
        else:
            raise _NotAtHandError
        start, end = host.extent(part)
        if end - start != part.nbytes:  # its rows are interleaved
            raise _NotAtHandError

        target = cut_args[0] if overwritten else None
        lowered = map_values(lambda value: host.lower(value) if value is target else self._lower(value), cut_args)
        operands = tensors_in(lowered[1:] if overwritten else lowered)
        cost = costs.seconds(operator, lowered, operands, [part])
        self.seconds_left -= cost
        if self.seconds_left < 0:
            raise _NotAtHandError
        keywords = {name: map_values(self._lower, value) for name, value in kwargs.items()}
        result = tensors_in([compute.on_cpu(operator, lowered, keywords, len(self._right_up_to))])[0]
        if is_reduced:
            return Computed(operands, result), 0
        if result.shape != part.shape:
            raise _NotAtHandError
        return Computed(operands, host.view(part).copy_(result)), end

    def _cut(self, tensor: Tensor) -> Tensor:
        count, rest = divmod(len(tensor) * self._count, self._batch_size) if tensor.dim() else (0, 0)
        if rest or not count:
            raise _NotAtHandError
        return tensor.narrow(0, 0, count)

    def _is_right(self, tensor: Tensor) -> bool:
        if self._unknowns.get(tensor) is None:
            return True
        return tensor.is_cuda and host.extent(tensor)[1] <= self._right_up_to.get(storage_id(tensor), 0)

    def _lower(self, value: Any) -> Any:
        if isinstance(value, Tensor) and not self._is_right(value):
            raise _NotAtHandError
        return host.lower(value)
