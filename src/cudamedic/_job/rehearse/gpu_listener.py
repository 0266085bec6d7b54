"""The listener of a job on virtual GPUs, which also follows its memory and its ranks."""

import sys
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..._core import facts
from ..._core.import_hooks import when_imported
from .. import private_torch
from ..operators import costs
from ..operators.footprints import Footprint, start_of
from ..operators.intercept import Arguments, Operator
from ..probe import caveats, frames, ranks
from ..probe.failures.first_loss import FirstLoss
from ..probe.loops.batch_shapes import BATCH_NORMS
from ..probe.loops.iterators import Loops
from ..probe.memory.counters import MemoryCounters
from ..probe.memory.host_meter import HostMeter
from ..probe.memory.out_of_memory import OomHandler
from ..probe.memory.snapshot import Snapshot
from ..probe.memory.tracker import MemoryTracker
from ..probe.recorder import Recorder
from ..probe.tracking.modules import OperatorContext
from ..probe.work.counter import WorkCounter
from ..virtual_gpu import install as virtual
from ..virtual_gpu.driver import VirtualDriver
from ..virtual_gpu.executor import GpuExecutor
from .compiled_calls import CompiledCalls
from .listener import EVENTS_BETWEEN_READINGS, RehearsalListener


class GpuListener(RehearsalListener):
    executor: GpuExecutor
    _shortage: OomHandler

    def __init__(self, settings: facts.ProbeSettings, recorder: Recorder, loops: Loops) -> None:
        self._driver = VirtualDriver()
        super().__init__(settings, recorder, loops, self._driver)
        meter = loops.meter
        meter.is_on_gpus = True
        self._counters = MemoryCounters(self._driver)
        self._host = HostMeter(self._driver, meter)
        self._tracker = MemoryTracker(meter, self.origins, self._counters.update)
        self._note_allocation = self._tracker.categories.note_allocation
        self._note_operator = self._tracker.categories.note_operator
        self._shortage = OomHandler(
            settings, recorder, meter, self._driver, self._counters, self._observations, self._tracker, self._inspector
        )
        self.work = WorkCounter(loops, self.loaders, self._activity, self._kernels)

    def install(self) -> None:
        def record_architectures() -> None:
            self._recorder.record(architectures=private_torch.architectures())

        private_torch.when_cuda_starts(
            record_architectures
        )  # once they have been asked for, no forked child may use CUDA
        self.executor = virtual.install(self, skips_heavy_values=self._settings.skips_heavy_values)
        self._non_finites.is_deferred = self.executor.fills.covers
        ranks.install(self._settings, self._recorder, self._meter, self.executor)
        self._counters.install()
        caveats.install()
        self._tracker.install(self._activity, self._graphs)
        super().install()
        when_imported("torch._dynamo", CompiledCalls(self.executor, self._meter).install)
        self._host.install()
        self._meter.read_host_memory = self._host.sample
        self._recorder.before_ending.append(self._host.sample)
        if self._settings.skips_heavy_values:
            first_loss = FirstLoss(self._recorder, self._meter, self._non_finites, self.executor.unknowns)
            first_loss.install(self, self.after_operator)
            self._graphs.before_backward.append(first_loss.check_loss)
        self.work.install(self.executor)
        self._meter.read_memory = self._counters.refresh
        self._recorder.before_ending.append(self._refresh)
        if self._settings.keeps_snapshot:
            self._recorder.before_ending.append(Snapshot(self._tracker.ledger, self._settings.folder).save)
        if self._settings.only_measures:
            self._meter.start_measuring()
            self._meter.is_short_of_failure = self._is_short_of_failure

    def _is_short_of_failure(self) -> bool:
        if all(use.peak_allocated_bytes < self._settings.wanted_bytes for use in self._counters.uses()):
            self._counters.refresh()
            return True
        return False

    def _refresh(self) -> None:
        if not private_torch.is_in_bad_fork():
            self._counters.refresh()
            self._tracker.ledger.replay()

    def _collect(self) -> dict[str, Any]:
        if private_torch.is_in_bad_fork():  # a forked worker, which has only inherited its parent's figures
            return {}
        return {
            **super()._collect(),
            "needs" if self._meter.is_measuring else "gpus": self._counters.uses(),
            "host": self._host.fact(),
            "work": self.work.fact(),
            "has_rnn_estimate": self._driver.rnn_reserve_seen() > 0,
        }

    def _is_first_use(self, cuda_index: int) -> bool:
        if cuda_index in self._counters:
            return False
        self._counters.note_first_use(cuda_index, frames.here())
        self._host.sample()
        return True

    def ran_routine(
        self,
        operator: Operator,
        args: Arguments,
        inputs: list[Tensor],
        outputs: list[Tensor],
        footprints: list[Footprint],
        was_launched: bool,
    ) -> None:
        """What `ran` would do for such an operator. Each call that this makes costs a job a hundredth of its time."""
        self._count(operator, args, inputs, outputs)
        name, context = operator.name, self._activity.context(sys._getframe(2))
        if was_launched:  # or else nothing was allocated
            self._note_operator(operator, inputs, outputs, context, tuple(map(start_of, footprints)))
        if self._non_finites.sources or self._non_finites.follows_input:
            self._non_finites.note_operator(name, inputs, outputs, context, is_dense=operator.entry.flops is not None)
        for listener in self.after_operator:
            listener(operator, outputs, context)
        if context.phase != "backward":
            changed = outputs[0] if outputs and outputs[0] is inputs[0] else None
            if name == "copy":
                self.origins.note_operator(operator, inputs, outputs, context.line)
            else:
                self.origins.note_results(footprints, context.line, changed is not None)
            self._graphs.note_operator(name, changed, context)
            if operator.entry.flops is not None:
                self._note_arithmetic(inputs, context)
            elif name in BATCH_NORMS:
                self._observations.note_operator(name, args, inputs, context.line, self.executor.unknowns)
        elif self._activity.awaiting_backward:
            self._activity.note_backward_operator()
        self._events += 1
        if self._events >= EVENTS_BETWEEN_READINGS:
            self._take_stock()

    def left_out_calls(self, count: int) -> None:
        self.work.repeat_latest(count)

    def launched(self, name: str, tensors: Sequence[Tensor]) -> None:
        self._kernels.note_custom_kernel(name, tensors)

    def _note_arithmetic(self, inputs: list[Tensor], context: OperatorContext) -> None:
        super()._note_arithmetic(inputs, context)
        self._counters.arithmetic_gpus.add(inputs[0].get_device())
        if self._meter.has_new_inference and context.phase in ("setup", "other"):
            self._tracker.note_call(self._activity.bare_site(context.line))

    def _take_stock(self) -> None:
        super()._take_stock()
        self._counters.refresh_if_due()
        self._host.sample_if_due()
        self._tracker.ledger.keep_up(EVENTS_BETWEEN_READINGS)

    def out_of_memory(self, error: RuntimeError) -> bool:
        goes_on = self._shortage.handle(error, may_go_on=not self._settings.writes_are_real)
        if goes_on and self.executor.budget is None:  # exact values, with no limit, would fill the host's memory
            self.executor.budget = costs.Budget(self._driver.total_allocated)
        return goes_on
