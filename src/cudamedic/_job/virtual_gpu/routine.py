"""The short path of routine operators: those that are skipped whole for an unknown input.

Nearly all the operators of a large job come here. torch's own code has emptied the processor's caches before each, so
every line costs several times what it would in a loop. Whatever is not routine is left to the executor.
"""

import enum
import functools
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from ..operators import compute
from ..operators.footprints import COMMON_FLOATS, dtype_of, footprint, footprints_of
from ..operators.intercept import Arguments, Keywords, Operator, without
from ..operators.skipping.placeholders import ORDINARY, Unknowns, gives_ordinary_floats
from ..operators.skipping.skipper import is_skipped_whole
from ..private_torch import no_torch_function, storage_id
from . import readback
from .allocations import Contents
from .executor import READS_SCALAR, UNSURE, GpuExecutor

_LOSSES = ("aten::nll_loss_forward", "aten::nll_loss2d_forward")
_outline_of = attrgetter("shape", "dtype", "device")


class _Kind(enum.Enum):
    PLAIN = enum.auto()  # its floats are ordinary
    IN_PLACE = enum.auto()  # so too, and it changes each element of its first argument
    PREDICTED = enum.auto()  # there is a rule for its placeholder
    LOSS = enum.auto()  # its floats are ordinary, and its kernel checks the labels
    COPY = enum.auto()
    FILL = enum.auto()


_PLAIN, _IN_PLACE, _PREDICTED, _LOSS, _COPY, _FILL = _Kind


class RoutineOperators:
    def __init__(self, executor: GpuExecutor) -> None:
        self._executor = executor
        self._thread = executor.thread
        self._listener = executor.listener
        self._unknowns = executor.unknowns
        self._allocations = executor.allocations
        self._has_skipped = False  # the listener must hear of the first time
        self._accepted: set[tuple[Operator, torch.dtype]] = set()  # by their kernels, among those that need no launch

    def run(self, operator: Operator, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
        """The handler for every operator that has values."""
        executor = self._executor
        if self._thread.section[0] or executor.record or (kind := _kind_of(operator)) is None:
            return executor.run(operator, keys, args, kwargs)
        with no_torch_function():
            if kind is _IN_PLACE or kind is _FILL:
                if not kwargs and self._change_without_launch(operator, keys, args):
                    return args[0]
                if kind is _FILL:
                    return executor.run(operator, keys, args, kwargs)
            unknowns, inputs = self._unknowns, operator.inputs(args, kwargs)
            if kind is _COPY:
                is_routine = _is_routine_copy(unknowns, *args[:2])
            else:
                is_routine = unknowns.spoil(inputs) and (kind is not _LOSS or unknowns.get(args[1]) is None)
            if not is_routine or (result := executor.launch(operator, keys, args, kwargs)) is UNSURE:
                return executor.run(operator, keys, args, kwargs)

            outputs = [result] if type(result) is Tensor else operator.outputs(result)
            changed = footprints = footprints_of(outputs)
            if result is args[0]:
                changed = []
            elif operator.may_return_argument:
                changed = footprints_of(without(outputs, inputs))
            self._allocations.note_results(changed)
            if operator.can_write and not unknowns.are_ordinary(written := operator.written(args, kwargs)):
                changed = changed + footprints_of(written)
                self._allocations.note_contents(map(storage_id, written), Contents.DATA)
            if kind is _LOSS and (violation := executor.skipper.first_violation(operator, args, kwargs)):
                executor.trip(operator, violation)
            is_quick = kind is not _PREDICTED and self._has_skipped and not self._listener.sampler
            if not (is_quick and unknowns.mark_floats(changed)):
                self._has_skipped = True
                executor.skipper.skip(operator, args, kwargs, without(outputs, inputs) + operator.written(args, kwargs))
                if not COMMON_FLOATS.issuperset(map(dtype_of, footprints)):
                    self._listener.ran(operator, args, inputs, outputs)
                    return result
            self._listener.ran_routine(operator, args, inputs, outputs, footprints, True)
        return result

    def _change_without_launch(self, operator: Operator, keys: Any, args: Arguments) -> bool:
        """For `x.relu_()` and `x += y` on ordinary floats, and `steps += 1` or a fill of one known number.

        Such a kernel allocates nothing, and can object only to the tensor's type or to elements that overlap. Returns
        whether it was one.
        """
        tensor, write = args[0], None
        if len(args) == 1 or (len(args) == 2 and _is_counterpart(args[1], tensor)):
            inputs = list(args)
            if not self._has_skipped or self._listener.sampler or not self._unknowns.are_ordinary(inputs):
                return False
        elif (write := compute.single_writer(operator, args)) and self._unknowns.get(tensor) is None:
            inputs = [tensor]
        else:
            return False
        _, start, _, dtype = place = footprint(tensor)
        if not start or 0 in tensor.stride():
            return False
        if (operator, dtype) not in self._accepted:
            self._executor.launch(operator, keys, args, {})
            self._accepted.add((operator, dtype))
        if write:
            write(tensor.data_ptr(), args[1])
            self._allocations.note_contents(place[:1], Contents.CONSTANT if operator.name == "fill" else Contents.DATA)
        self._listener.ran_routine(operator, args, inputs, [tensor], [place], False)
        return True


def _is_counterpart(operand: Any, tensor: Tensor) -> bool:
    """Whether it is like the tensor, and lies apart from it."""
    is_like = type(operand) is Tensor and _outline_of(operand) == _outline_of(tensor)
    return is_like and storage_id(operand) != storage_id(tensor)


@functools.cache
def _kind_of(operator: Operator) -> _Kind | None:
    """None if it is never routine."""
    if operator.name == "copy":
        return _COPY if operator.writes_only_first else None
    if operator.qualified_name == "aten::fill_.Scalar":
        return _FILL
    if operator.qualified_name in _LOSSES:
        return _LOSS
    is_drawn_by_us = operator.name == "_cudnn_rnn"  # see `draw_seed`
    is_special = is_drawn_by_us or operator.name in READS_SCALAR or readback.must_compute_first(operator)
    if is_special or not is_skipped_whole(operator):
        return None
    if not gives_ordinary_floats(operator):
        return _PREDICTED
    is_elementwise = operator.is_pointwise and not operator.is_random
    return _IN_PLACE if is_elementwise and operator.writes_only_first else _PLAIN


def _is_routine_copy(unknowns: Unknowns, destination: Tensor, source: object) -> bool:
    """Whether the executor would only mark the destination as ordinary floats. Autocast makes many such copies."""
    if not (isinstance(source, Tensor) and source.is_cuda and unknowns.get(source) is ORDINARY and source.numel()):
        return False
    if not destination.is_cuda or destination.dtype not in COMMON_FLOATS or unknowns.any_dropped:
        return False
    may_be_column = destination.dim() <= 2 and not destination.is_contiguous()
    return not (may_be_column or unknowns.is_known_in_part(source) or unknowns.is_known_in_part(destination))
