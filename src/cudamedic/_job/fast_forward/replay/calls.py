"""Stands in each call of a module, and replays it if a record shows that it does nothing new.

The outermost module is tried first. One that cannot be replayed whole runs its own code, and its children are tried.
"""

import functools
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor, nn

from ...._core.patching import Function, replace
from ... import private_torch
from ...operators.skipping.placeholders import Unknowns
from ...probe import events
from ...probe.work_meter import Meter
from . import blanks, signatures
from .backward import BackwardReplayer
from .deferred_memory import DeferredGraph, DeferredMemory, Gradients
from .fingerprints import summary
from .gear import Gear
from .job_hooks import JobHooks
from .module_state import ModuleState, StateReading
from .recording import CallRecording
from .records import CallRecord, Family
from .signatures import Signature

RELAYS_ERRORS = True  # see _core/patching.py

_MAX_REFUSALS = 3
_MAX_NEW_FAMILIES = 12  # in a row: the model's state, or its other arguments, change with every call
_MAX_FAMILIES = 64


class _Model:
    """What is known of one module."""

    def __init__(self) -> None:
        self.states: dict[Any, ModuleState] = defaultdict(ModuleState)  # by mode, since each runs other code
        self.families: dict[Any, Family] = {}
        self.refusals: Counter[Any] = Counter()  # by mode: the recordings in a row that gave no record
        self.new_families = 0
        self.rehearsed_at_bytes: Counter[Any] = Counter()  # by mode
        self.gradients: dict[Any, Gradients] = {}  # the latest only

    def is_refused(self, mode: Any) -> bool:
        return self.refusals[mode] >= _MAX_REFUSALS or self.new_families > _MAX_NEW_FAMILIES


class _PerThread(threading.local):
    is_in_model = False
    is_rehearsing = False  # a call whose children all run


class Replayer:
    def __init__(
        self, meter: Meter, gear: Gear, deferred: DeferredMemory, unknowns: Unknowns, recorders: list[Any]
    ) -> None:
        self._meter = meter
        self._gear = gear
        self._deferred = deferred
        self._unknowns = unknowns
        self._recorders = recorders
        self._models: dict[int, _Model] = {}
        self._thread = _PerThread()
        self._hooks = JobHooks()
        self._passes = BackwardReplayer(meter, gear, unknowns, self._hooks)
        self._compiled_calls = 0
        self.unlike_sizes = 0  # the calls that were rehearsed since no other size could stand for theirs

    def install(self) -> None:
        events.module_call.around(self._call)
        events.compiled_call.around(self._call_compiled)
        events.large_output.append(self._note_large_output)
        self._hooks.install()
        self._passes.install()
        replace(torch.utils.checkpoint, "checkpoint", self._checkpoint)

    def _note_large_output(self, operator: str, output: Tensor) -> None:
        if self._meter.is_replaying or not (self._thread.is_rehearsing or private_torch.is_in_backward()):
            self._gear.note_large_output(operator, output)

    def _call(self, run: Function, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        thread = self._thread
        if thread.is_rehearsing or not (module._modules or module._parameters) or not self._gear.may_begin():
            return run(module, *args, **kwargs)
        if "_is_replica" in vars(module):  # DataParallel makes new ones for each call
            return self._rehearse(run, module, args, kwargs)
        model, mode = self._model_of(module), (module.training, signatures.mode())
        if thread.is_in_model or private_torch.is_in_backward():
            return self._replay_or_run(run, module, model, mode, args, kwargs)
        with private_torch.no_torch_function():
            signature = signatures.signature(args, kwargs)
        if signature.is_whole and not signature.tensors:
            return run(module, *args, **kwargs)
        if not signature.tensors and not any(weight.is_cuda for weight in module.parameters()):  # a transform, say
            return self._rehearse(run, module, args, kwargs)
        return self._as_model(model, mode, self._replay_or_run, run, module, model, mode, args, kwargs, signature)

    def _call_compiled(self, run: Function, compiled: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Dynamo's guards read its state out of sight, so it always runs. Each of its graphs replays itself."""
        self._compiled_calls += 1
        thread = self._thread
        if thread.is_rehearsing or not self._gear.may_begin():
            return run(compiled, *args, **kwargs)
        if thread.is_in_model or private_torch.is_in_backward():
            result = self._rehearse(run, compiled, args, kwargs)
        else:
            model = self._model_of(compiled)
            result = self._as_model(model, signatures.mode(), self._rehearse, run, compiled, args, kwargs)
        self._meter.replays += self._meter.is_replaying
        return result

    def _as_model(self, model: _Model, mode: Any, call: Function, *args: Any) -> Any:
        """For an outermost call, which decides the gear."""
        thread = self._thread
        model.rehearsed_at_bytes[mode] = self._gear.begin_call(model.rehearsed_at_bytes[mode])
        first_node, thread.is_in_model = private_torch.next_node_number(), True
        try:
            return call(*args)
        finally:
            thread.is_in_model = False
            self._gear.end_call(has_graph=private_torch.next_node_number() > first_node)

    def _model_of(self, module: nn.Module) -> _Model:
        if (model := self._models.get(id(module))) is None:
            model = self._models[id(module)] = _Model()
            weakref.finalize(module, self._models.pop, id(module), None).atexit = False
        return model

    def _replay_or_run(
        self,
        run: Function,
        module: nn.Module,
        model: _Model,
        mode: Any,
        args: Any,
        kwargs: Any,
        signature: Signature | None = None,
    ) -> Any:
        if (
            model.is_refused(mode)
            or private_torch.is_tracing()
            or (self._meter.is_on_gpus and private_torch.is_capturing())
        ):
            return run(module, *args, **kwargs)
        with private_torch.no_torch_function():
            signature = signature or signatures.signature(args, kwargs)
            is_candidate = signature.is_whole and signature.tensors
            reading = model.states[mode].read(module) if is_candidate else None
            key = reading and self._key_of(reading, mode, signature)
        if reading is None:
            model.refusals[mode] += bool(is_candidate)
            return run(module, *args, **kwargs)
        family = self._family_of(model, key)
        record = family.find(signature.sizes, self._gear.generation)
        is_checkpointed = private_torch.has_saved_tensor_hooks()  # its forward pass and its recomputing must agree
        if record and self._meter.is_replaying and not is_checkpointed:
            return self._replay(module, model, family, record, reading, signature)
        if record or family.is_differentiated_twice or (is_checkpointed and private_torch.is_in_backward()):
            return self._rehearse(run, module, args, kwargs)
        if not family.is_replayable:
            return run(module, *args, **kwargs)

        self._gear.rehearse(is_new=family.meet(signature.sizes))
        self.unlike_sizes += not family.is_resizable
        if torch.is_grad_enabled():
            self._passes.recorded.add(family)
        state = model.states[mode]
        code_size = len(state.code.functions)
        result, record = self._record(run, module, state, reading, signature, args, kwargs)
        if len(state.code.functions) == code_size:  # or else it has run code whose state was not read beforehand
            is_added = record and family.add(record)
            model.refusals[mode] = 0 if is_added else model.refusals[mode] + 1
            family.refusals = 0 if is_added else family.refusals + 1
            family.is_replayable &= family.refusals < _MAX_REFUSALS
        return result

    def _key_of(self, reading: StateReading, mode: Any, signature: Signature) -> Any:
        """A record that was made with unknown values does not show whether known ones are checked or read."""
        return reading.token, mode, signature.layout, *map(self._unknowns.has_right_bytes, signature.tensors)

    def _family_of(self, model: _Model, key: Any) -> Family:
        if family := model.families.get(key):
            model.new_families = 0
            return family
        model.new_families += 1
        if len(model.families) >= _MAX_FAMILIES:
            model.families.clear()
        return model.families.setdefault(key, Family())

    def _rehearse(self, run: Function, module: nn.Module, args: Any, kwargs: Any) -> Any:
        self._thread.is_rehearsing = True
        try:
            return run(module, *args, **kwargs)
        finally:
            self._thread.is_rehearsing = False

    def _record(
        self,
        run: Function,
        module: Any,
        state: ModuleState,
        reading: StateReading,
        signature: Signature,
        args: Any,
        kwargs: Any,
    ) -> tuple[Any, CallRecord | None]:
        with private_torch.no_torch_function():
            recording = CallRecording(module, reading.weights, signature, self._unknowns, self._meter)
        arguments, allocated_bytes = summary((args, kwargs), 4), self._deferred.allocated_bytes()
        compiled_calls = self._compiled_calls
        self._recorders.append(recording.note_operator)
        try:
            with state.code.follow():
                result = self._rehearse(run, module, args, kwargs)
        finally:
            self._recorders.remove(recording.note_operator)
        if self._compiled_calls != compiled_calls:
            state.code.is_complete = False
        with private_torch.no_torch_function():
            after = state.read(module)
            if after is None or after.token != reading.token or summary((args, kwargs), 4) != arguments:
                return result, None
            record = recording.record(result, self._deferred.allocated_bytes() - allocated_bytes)
        if record:
            record.generation = self._gear.generation
        return result, record

    def _replay(
        self,
        module: nn.Module,
        model: _Model,
        family: Family,
        record: CallRecord,
        reading: StateReading,
        signature: Signature,
    ) -> Any:
        self._meter.replays += 1
        self._meter.operators += 1
        self._meter.arithmetic += 1
        self._meter.has_new_inference = not record.differentiable
        weights, held = reading.weights, weakref.ref(module)

        def hollow_gradients() -> Gradients | None:
            is_awaited = not self._passes.is_plain or self._meter.peers is not None  # by DDP's own hooks
            if is_awaited or not self._meter.is_replaying or not self._meter.is_on_gpus:
                return None
            if family.gradients is None:
                key = tuple((id(each), each.shape, each.dtype, each.device, each.requires_grad) for each in weights)
                if key not in model.gradients:
                    model.gradients = {key: Gradients(weights, self._unknowns, functools.partial(_weights_of, held))}
                family.gradients = model.gradients[key]
                self._deferred.add_gradients(family.gradients)
            return family.gradients

        hooks, is_joined = self._hooks, self._meter.peers is not None
        call = blanks.Call(family, record, weights, self._unknowns, hooks, hooks.count(), is_joined, hollow_gradients)
        with private_torch.no_torch_function():
            return blanks.result_of(call, signature.tensors, self._defer_graph)

    def _defer_graph(self, record: CallRecord, inputs: list[Tensor]) -> Tensor:
        return self._deferred.defer(DeferredGraph(record.graph_bytes, record.blocks, inputs))

    def _checkpoint(self, checkpoint: Function, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A module that can be replayed saves nothing, and so needs no checkpoint."""
        is_partial = isinstance(function, functools.partial) and not function.args
        called, keywords = (function.func, function.keywords) if is_partial else (function, {})
        is_call = getattr(called, "__func__", None) is nn.Module.__call__
        module = called.__self__ if is_call else called
        is_plain = kwargs == {"use_reentrant": False} and isinstance(module, nn.Module)
        if is_plain and self._meter.is_replaying and not self._thread.is_rehearsing and id(module) in self._models:
            model, mode = self._models[id(module)], (module.training, signatures.mode())
            with private_torch.no_torch_function():
                signature, reading = signatures.signature(args, keywords), model.states[mode].read(module)
                family = reading and signature.is_whole and model.families.get(self._key_of(reading, mode, signature))
            if family and not model.is_refused(mode) and family.find(signature.sizes, self._gear.generation):
                return self._within_model(lambda: function(*args))
        return checkpoint(function, *args, **kwargs)

    def _within_model(self, run: Callable[[], Any]) -> Any:
        """So that the gear stays as it is."""
        outer, self._thread.is_in_model = self._thread.is_in_model, True
        try:
            return run()
        finally:
            self._thread.is_in_model = outer


def _weights_of(held: "weakref.ref[nn.Module]") -> list[Tensor]:
    module = held()
    return [] if module is None else list(nn.Module.parameters(module))
