"""Sums up a sample of the results of the job's forward passes, so that two runs can be compared.

Gradients and the optimizer's work are left out: a difference there shows in the next forward pass. It stops once the
run no longer follows the real job: when a loop is cut, or a placeholder is read.
"""

import math
from typing import Any

from torch import Tensor

from ..._facts import Place
from ..._facts.testimony import Digest
from ..._virtual import costs, host
from ..._virtual.operators import Operator
from ..._virtual.unknown import Unknowns
from ..activity import Context
from ..meter import Meter
from ..origins import is_plain
from ..recorder import Recorder

_MAX_DIGESTS = 4000
_MAX_ELEMENTS = 1 << 21
# A patch adds and removes these, and what they leave unwritten is stale.
_MOVES = ("copy", "fill", "zero", "set", "index_put", "_index_put_impl", "record_stream")


class Digests:
    def __init__(self, unknowns: Unknowns, meter: Meter, recorder: Recorder) -> None:
        self._unknowns = unknowns
        self._meter = meter
        self._recorder = recorder
        self._last_steps: dict[tuple[Any, ...], tuple[int, int]] = {}  # and in how many steps each has come
        self.found: list[Digest] = []

    def note(self, operator: Operator, outputs: list[Tensor], context: Context) -> None:
        """Takes the first result of each line, operator and shape in the 1st, 2nd, 4th, 8th... step that has one."""
        if context.phase in ("backward", "optimizer") or not outputs or not context.line or operator.name in _MOVES:
            return
        output, caller, step = outputs[0], context.site and context.site.line, self._meter.steps
        if not is_plain(output) or not self._is_faithful():
            return
        key = context.line, caller, operator.name, output.shape, output.device
        last_step, steps = self._last_steps.get(key, (None, 0))
        if step == last_step:
            return
        self._last_steps[key] = step, steps + 1
        is_known = self._unknowns.get(output) is None and not output.is_complex() and not output.is_quantized
        if steps & (steps + 1) or not is_known or not 0 < output.numel() <= _MAX_ELEMENTS:
            return
        with host.plain_dispatch():
            values = host.lower(output).double()
            total, magnitude = values.sum().item(), values.abs().sum().item()
        if math.isfinite(magnitude):
            places = Place(*context.line), Place(*caller) if caller else None
            is_arithmetic = costs.is_dense_arithmetic(operator)
            self.found.append(
                Digest(*places, operator.name, tuple(output.shape), step, is_arithmetic, total, magnitude)
            )

    def _is_faithful(self) -> bool:
        facts = self._recorder.facts
        has_strayed = self._meter.is_cutting or self._meter.is_measuring or facts.placeholder_reads
        return not has_strayed and len(self.found) < _MAX_DIGESTS
