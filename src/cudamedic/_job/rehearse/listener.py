"""The probe's ear on an executor: it counts each operator, and records the assertions and failures."""

import dataclasses
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..._core import facts
from ..._core.facts.limits import UNCOMPUTED, LimitKind
from ..._core.source import syntax
from ..._core.tracebacks import runs
from .. import private_torch
from ..extensions import Executor
from ..operators import costs
from ..operators.assertions import Rule, Violation
from ..operators.intercept import Arguments, Operator, requires_grad
from ..operators.listener import Listener
from ..probe import events, frames
from ..probe.failures.bad_values import Violations
from ..probe.failures.details import FailureDetails, Gpus
from ..probe.failures.frame_reader import Inspector
from ..probe.failures.nonfinite import NonFinites
from ..probe.loops.batch_shapes import Observations
from ..probe.loops.iterators import Loops
from ..probe.loops.loaders import Loaders
from ..probe.loops.samples import Samples
from ..probe.memory.out_of_memory import OomHandler
from ..probe.metrics.course import Course
from ..probe.metrics.readings import ImprovingMetrics
from ..probe.recorder import Recorder, flush_output
from ..probe.tracking import module_names
from ..probe.tracking.autograd import Graphs
from ..probe.tracking.modes import ModeLines
from ..probe.tracking.modules import Activity, OperatorContext
from ..probe.tracking.tensor_origins import Origins
from ..probe.work.recording import KernelRecording

_SECONDS_PER_OPERATOR = 100e-6
_SECONDS_PER_TENSOR = 4e-6
# What is uploaded was first made on the CPU, out of our sight: decoded, augmented or drawn at random.
_UPLOADED_BYTES_PER_SECOND = 4e8
EVENTS_BETWEEN_READINGS = 512  # operators and allocations


class RehearsalListener(Listener):
    """A subclass brings the executor, and sets it before it calls `install` here."""

    is_rehearsal = wants_blocking_launches = True
    executor: Executor

    def __init__(self, settings: facts.ProbeSettings, recorder: Recorder, loops: Loops, gpus: Gpus) -> None:
        super().__init__()
        self._settings = settings
        self._recorder = recorder
        self._meter = meter = loops.meter
        self._gpus = gpus
        self.origins = Origins()
        self._course = Course(loops)
        self._samples = Samples(self.origins)
        self.loaders = Loaders(meter, loops, self.origins, self._samples)
        self._observations = Observations(self.origins, self.loaders, meter)
        self.activity = self._activity = Activity(meter)
        self._modes = ModeLines()
        self._graphs = Graphs(self._activity)
        self.non_finites = self._non_finites = NonFinites(
            recorder, self.origins, self._graphs, lambda: self._inspector().context()
        )
        self._violations = Violations(self._inspector, self.loaders, self._non_finites)
        self._kernels = KernelRecording(is_fused=lambda: self.is_uncounted)
        self._shortage: OomHandler | None = None
        self.after_operator: list[Callable[[Operator, list[Tensor], OperatorContext], None]] = []
        # For replay. Each gets every operator with its inputs and outputs, while it is in the list.
        self.recorders: list[Callable[[Operator, list[Tensor], list[Tensor]], None]] = []
        # For a subclass that follows memory.
        self._note_allocation: Callable[[Tensor, OperatorContext], None] = lambda *_: None
        self._note_operator: Callable[..., None] = lambda *_: None
        self._events = 0  # since the last reading
        self._used_devices = {-1}  # the CPU, and then each GPU
        self._has_seen_batch = False
        self._counted_seconds = 0.0
        self._first_cpu_step_time = 0.0

    def install(self) -> None:
        events.executor_made.tell()
        self.loaders.install()
        self.loaders.on_batch.append(lambda *_: setattr(self._observations.guesses, "has_model_guessed", False))
        self._activity.install()
        self._graphs.install()
        self._modes.install()
        self._non_finites.install(self._activity, self.executor.unknowns)
        self._course.install()
        self.executor.unknowns.metrics = ImprovingMetrics(self._course, self.executor.unknowns, self.origins)
        module_names.note_where_layers_are_made()
        self._recorder.collectors.append(self._collect)
        events.backward.around(self._count_step)

    def inspect(self, error: BaseException, positions: list[frames.Position], failure: facts.Failure) -> facts.Failure:
        details = FailureDetails(
            self._inspector, self._gpus, self._shortage, self._graphs, self._modes, self._samples, self._non_finites
        )
        failure = dataclasses.replace(failure, has_model_guessed=self._observations.guesses.has_model_guessed)
        return details.inspect(error, positions, failure)

    def _inspector(self, positions: list[frames.Position] | None = None) -> Inspector:
        site = self._activity.last_site
        backdrop = facts.StackContext(
            steps_done=self._meter.steps,
            has_grad_enabled=site is None or site.has_grad_enabled,
            uses_autocast=self._activity.uses_autocast,
            is_in_loaders_loop=self._samples.is_mid_pass,
        )
        return Inspector(frames.current() if positions is None else positions, self.origins, backdrop)

    def _collect(self) -> dict[str, Any]:
        return {
            "mask": os.environ.get("CUDA_VISIBLE_DEVICES"),
            "visible_gpus": tuple(self._gpus.visible()),
            "operators": self._meter.operators,
            "whole_steps": self._meter.whole_steps,
            **self._observations.facts(),
        }

    def is_replaying(self) -> bool:
        return self._meter.is_replaying

    def stop_replaying(self, *, is_new: bool) -> None:
        events.unrehearsed_work.tell(is_new=is_new)

    def overwrote_kept_outputs(self) -> None:
        call = next((each for each in frames.upwards(sys._getframe()) if runs(each, events.CompiledCall.run)), None)
        self._recorder.record(overwritten_outputs=syntax.place_at(frames.user_line(call)) or frames.here())

    def allocated(self, tensor: Tensor) -> None:
        context = self._activity.context(sys._getframe(2))
        self.origins.note_allocation(tensor, context.line)
        self._note_allocation(tensor, context)
        if self._non_finites.sources or self._non_finites.follows_input:
            self._non_finites.forget(tensor)
        if tensor.get_device() not in self._used_devices:
            self._note_use(tensor)
        if (
            self._meter.is_replaying
            and context.phase == "other"
            and tensor.nbytes >= costs.MIB
            and not self.is_uncounted
        ):
            events.large_output.tell("empty", tensor)
        self._events += 1
        if self._events >= EVENTS_BETWEEN_READINGS:
            self._take_stock()

    def _note_use(self, tensor: Tensor) -> None:
        if not tensor.numel():
            return
        self._used_devices.add(tensor.get_device())
        if self._is_first_use(tensor.get_device()):
            self._meter.has_used_gpu = True
            self._recorder.record()
            self._recorder.start_heartbeat()

    def _is_first_use(self, cuda_index: int) -> bool:
        raise NotImplementedError

    def ran(self, operator: Operator, args: Arguments, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        meter, name = self._meter, operator.name
        if outputs and outputs[0].get_device() not in self._used_devices:
            self._note_use(outputs[0])  # `torch.load` makes a storage, and no empty tensor
        if name == "copy" and not inputs[-1].is_cuda and self.executor.unknowns.get(inputs[-1]) is None:
            meter.seconds += inputs[-1].nbytes / _UPLOADED_BYTES_PER_SECOND
        self._count(operator, args, inputs, outputs)

        context, is_dense = self._activity.context(sys._getframe(2)), operator.entry.flops is not None
        self._note_operator(operator, inputs, outputs, context)
        self._non_finites.note_operator(name, inputs, outputs, context, is_dense=is_dense)
        for listener in self.after_operator:
            listener(operator, outputs, context)
        if context.phase == "backward":
            if self._activity.awaiting_backward:
                self._activity.note_backward_operator()
        else:
            changed = outputs[0] if inputs and outputs and outputs[0] is inputs[0] else None
            self.origins.note_operator(operator, inputs, outputs, context.line)
            self._graphs.note_operator(name, changed, context)
            if is_dense:
                self._note_arithmetic(inputs, context)
            elif name == "nll_loss_forward" and self._recorder.facts.foreseen_assertion is None:
                if found := self._violations.foresee(operator, args, self.executor.unknowns):
                    self._recorder.record(foreseen_assertion=found)
            else:
                self._observations.note_operator(name, args, inputs, context.line, self.executor.unknowns)
        self._events += 1
        if self._events >= EVENTS_BETWEEN_READINGS:
            self._take_stock()

    def _count(self, operator: Operator, args: Arguments, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        if operator.entry.caveat and (caveat := operator.entry.caveat(args)):
            self.met_limit(*caveat)
        meter = self._meter
        meter.operators += 1
        meter.seconds += _SECONDS_PER_OPERATOR + _SECONDS_PER_TENSOR * len(inputs)
        if self._kernels.is_on:
            self._kernels.note_operator(operator, args, inputs, outputs)
        for record in self.recorders:
            record(operator, inputs, outputs)
        if outputs:
            meter.elements += outputs[0].numel()
            if meter.has_replayed and outputs[0].nbytes >= costs.MIB and not self.is_uncounted:
                events.large_output.tell(operator.name, outputs[0])

    def _note_arithmetic(self, inputs: list[Tensor], context: OperatorContext) -> None:
        self._meter.arithmetic += 1
        self._meter.has_new_inference = not (torch.is_grad_enabled() and any(map(requires_grad, inputs)))
        if not self._has_seen_batch:
            self._has_seen_batch = True
            self._observations.note_batch()

    def _count_step(self, run_backward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        meter = self._meter
        if private_torch.is_in_backward() or not meter.has_used_gpu:
            return run_backward(*args, **kwargs)
        meter.steps += 1
        gradients = run_backward(*args, **kwargs)
        meter.whole_steps += 1
        self._has_seen_batch = meter.has_new_inference = False
        if kwargs.get("accumulate_grad"):
            events.step_ended.tell()
        return gradients

    def _take_stock(self) -> None:
        self._events = 0
        if budget := self.executor.budget:
            self._meter.seconds += budget.recurring_seconds - self._counted_seconds
            self._counted_seconds = budget.recurring_seconds

    def skipped(self) -> None:
        if not self._recorder.facts.skipped_values:
            self._recorder.record(skipped_values=True)
            flush_output()
            why = "this job is large, so its heavy arithmetic is skipped"
            if any(limit.kind in UNCOMPUTED for limit in self._recorder.facts.limits):
                why = "an operator cannot be computed here"
            os.write(2, f"cudamedic: {why}: the losses that it prints are not real\n".encode())

    def read_unknown(self) -> None:
        self._non_finites.stop()
        self._meter.placeholder_reads += 1

    def read_guess(self) -> None:
        self._observations.guesses.note(is_size=False)

    def guessed_size(self, made_at: tuple[str, int], *, is_low: bool) -> None:
        self._observations.guesses.note_size(made_at, is_low=is_low)

    def met_limit(self, kind: LimitKind, name: str) -> None:
        if kind != LimitKind.EAGER or not self._recorder.facts.out_of_memory:  # or else it had no part in that
            self._recorder.record_limit(kind, name)

    def host_is_full(self, reason: str) -> NoReturn:
        advice = "rehearse" if self._settings.skips_heavy_values else "drop `--values exact`, or rehearse"
        self._recorder.record_limit(LimitKind.HOST_IS_FULL, f"{reason}; {advice} where there is more RAM")
        self._recorder.exit(1)

    def checked(self, rule: Rule) -> None:
        events.rule_held.tell(rule)

    def asserted(self, operator: Operator, violation: Violation) -> None:
        if self._recorder.facts.assertion or self._meter.is_measuring:
            return
        self._recorder.record(assertion=self._violations.describe(operator.name, violation))
        events.rule_broken.tell(violation)
