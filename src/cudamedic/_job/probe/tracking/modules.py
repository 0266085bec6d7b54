"""Follows what the job is doing: which module runs, in which phase, and which calls of a model get a backward pass.

It keeps no tensor and no module alive, and hangs no hook on any, so the job allocates and frees as it would alone.
"""

import functools
import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ...._core.patching import after
from ...._core.source import syntax
from ... import private_torch
from ...operators.intercept import requires_grad, tensors_in
from ...private_torch import backward_pass_id, next_node_number
from .. import events, frames
from ..work_meter import Meter
from .tensor_origins import Line

_RECENT_CALLS = 256
_NOT_SOUGHT = "", 0
_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)


class Layer(NamedTuple):
    path: str  # empty for the model itself
    kind: str
    model: str


@dataclass(eq=False)
class CallSite:
    """A line that calls a model in one mode."""

    line: Line | None
    model: str  # the user's name for it, or else its class
    is_in_eval_mode: bool
    has_grad_enabled: bool
    has_weights: bool = False
    returns_graph: bool = False
    is_differentiated: bool = False
    node_numbers: deque[range] = field(default_factory=lambda: deque(maxlen=_RECENT_CALLS))


class OperatorContext(NamedTuple):
    """What the job was doing when an operator ran."""

    line: Line | None
    layer: Layer | None
    site: CallSite | None
    phase: str
    step: int


_context_of = functools.partial(tuple.__new__, OperatorContext)  # twice as quick as its constructor
_layer = functools.lru_cache(maxsize=4096)(Layer)  # each call of a model finds the same ones


class _Call:
    """Of a module, while it runs."""

    __slots__ = ("layer", "layers", "line", "outer", "site")

    def __init__(self, layer: Layer, layers: dict[int, Layer], site: CallSite, outer: "_Call | None") -> None:
        self.layer = layer
        self.layers = layers  # of the whole model, by their ids
        self.site = site
        self.outer = outer
        self.line: Line | None = _NOT_SOUGHT  # the innermost of the user's lines that led to it


class _PerThread(threading.local):
    call: _Call | None = None
    compiled: Layer | None = None  # stands for the modules that a compiled function calls, which are not seen


def _layers_of(model: nn.Module, model_name: str) -> list[tuple[nn.Module, Layer]]:
    found = [(model, Layer("", type(model._modules.get("_orig_mod", model)).__name__, model_name))]
    seen = {id(model)}
    for module, (path, _, _) in found:
        for name, child in module._modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                inner = (
                    path
                    if isinstance(module, _WRAPPERS) or name.endswith("_wrapped_module") or name == "_orig_mod"
                    else f"{path}.{name}"
                    if path
                    else name
                )
                found.append((child, _layer(inner, type(child).__name__, model_name)))
    return found


def _name_of(model: nn.Module) -> str:
    kind = type(model._modules.get("_orig_mod", model)).__name__
    for frame in frames.upwards(sys._getframe()):
        if frames.is_users[file := frame.f_code.co_filename]:
            names = (name for name in syntax.names_at(file, frame.f_lineno) if frames.look_up(frame, name) is model)
            return next((name for name in names if name != "self"), kind)
    return kind


class Activity:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._thread = _PerThread()
        self._is_in_optimizer = False
        self._backward = -1, OperatorContext(None, None, None, "backward", 0)  # of the latest pass, with its id
        self.awaiting_backward: set[CallSite] = set()
        self.sites: dict[tuple[Any, ...], CallSite] = {}
        self.uses_autocast = False
        self.last_site: CallSite | None = None  # of a model that has weights
        self.before_round: list[Callable[[CallSite], None]] = []  # the main thread's call of a model with weights
        # Unless the job is only repeating itself.
        self.before_model: list[Callable[[CallSite, list[tuple[nn.Module, Layer]]], None]] = []
        self.before_any_model: list[Callable[[CallSite], None]] = []  # these hear of every call
        self.before_call: list[Callable[[nn.Module, CallSite, Any, Any], None]] = []  # so do these, with its arguments
        self.after_model: list[Callable[[nn.Module], None]] = []  # one that has weights
        self._layers: dict[CallSite, dict[int, Layer]] = {}  # of the model that each last called
        self.before_optimizer: list[Callable[[torch.optim.Optimizer], None]] = []
        self.after_optimizer: list[Callable[[torch.optim.Optimizer], None]] = []

    def install(self) -> None:
        events.module_call.around(self._call_module)
        events.compiled_call.around(self._call_compiled)
        events.replayed_node.append(self.note_backward_operator)
        after(torch, "set_autocast_enabled", self._note_autocast)
        register_optimizer_step_pre_hook(functools.partial(self._pass_optimizer, True))
        register_optimizer_step_post_hook(functools.partial(self._pass_optimizer, False))

    def _note_autocast(self, *_: Any) -> None:
        self.uses_autocast |= torch.is_autocast_enabled("cuda")  # within a kernel it always reads as off

    def _call_module(self, call: Any, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        thread = self._thread
        outer = thread.call
        if outer is None:
            return self._call_model(call, module, args, kwargs)
        thread.call = _Call(outer.layers.get(id(module), outer.layer), outer.layers, outer.site, outer)
        try:
            return call(module, *args, **kwargs)
        finally:
            thread.call = outer

    def _call_compiled(self, call: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        outer, self._thread.compiled = self._thread.compiled, Layer("", "torch.compile", function.__name__)
        try:
            return call(function, *args, **kwargs)
        finally:
            self._thread.compiled = outer

    def _call_model(self, call: Any, model: nn.Module, args: Any, kwargs: Any) -> Any:
        thread = self._thread
        is_recomputing = private_torch.is_in_backward()
        is_main = threading.get_ident() == threading.main_thread().ident
        key = frames.user_line(sys._getframe()), type(model).__name__, not model.training, torch.is_grad_enabled()
        site = self.sites.get(key) or self.sites.setdefault(key, CallSite(key[0], _name_of(model), *key[2:]))
        site.is_differentiated |= is_recomputing or not is_main  # another thread numbers its nodes apart
        is_round = site.has_weights and is_main and not is_recomputing
        for listener in self.before_round if is_round else ():
            listener(site)
        layers = self._layers.get(site, {})
        if not (self._meter.is_replaying or (is_round and self._meter.is_repeating)) or id(model) not in layers:
            layers = self._layers[site] = self._survey(model, site)
        for listener in self.before_any_model:
            listener(site)
        for hear in self.before_call:
            hear(model, site, args, kwargs)
        if site.has_weights:
            self.last_site = site
        thread.call = outermost = _Call(layers[id(model)], layers, site, None)
        outermost.line = site.line
        first_node = next_node_number()
        try:
            result = call(model, *args, **kwargs)
        finally:
            thread.call = None
            if next_node_number() > first_node and not site.is_differentiated:
                site.node_numbers.append(range(first_node, next_node_number()))
                self.awaiting_backward.add(site)
        outputs = tensors_in(result.values() if isinstance(result, dict) else [result])
        site.returns_graph = any(map(requires_grad, outputs))
        for notice in self.after_model if site.has_weights and not is_recomputing and self._meter.has_used_gpu else ():
            notice(model)
        return result

    def _survey(self, model: nn.Module, site: CallSite) -> dict[int, Layer]:
        layers = _layers_of(model, site.model)
        site.has_weights = site.has_weights or any(module._parameters for module, _ in layers)
        for listener in () if self._meter.is_replaying else self.before_model:
            listener(site, layers)
        return {id(module): layer for module, layer in layers}

    def is_in_model(self) -> bool:
        return self._thread.call is not None

    def bare_site(self, line: Line | None) -> CallSite:
        """For arithmetic outside any module, which stands for a model where a job has none."""
        return self.sites.get((line,)) or self.sites.setdefault((line,), CallSite(line, "", False, False, True))

    def _pass_optimizer(self, is_entering: bool, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        self._is_in_optimizer = is_entering
        if self._meter.is_replaying:
            return
        for listener in self.before_optimizer if is_entering else self.after_optimizer:
            listener(optimizer)

    def note_backward_operator(self) -> None:
        if self.awaiting_backward and (node := private_torch.current_autograd_node()) is not None:
            number = node._sequence_nr()
            for site in [site for site in self.awaiting_backward if site.node_numbers[-1].stop > number]:
                if any(number in numbers for numbers in reversed(site.node_numbers)):
                    site.is_differentiated = True
                    self.awaiting_backward.discard(site)

    def context(self, frame: FrameType) -> OperatorContext:
        """Of an operator. `frame` is ours, and none of the user's lies within it."""
        pass_id, caller = backward_pass_id(), frame.f_back
        if caller is None and pass_id >= 0:  # on autograd's thread, while the main one waits at one line
            if self._backward[0] != pass_id:
                self._backward = pass_id, OperatorContext(_main_line(), None, None, "backward", self._meter.steps)
            return self._backward[1]
        call, steps = self._thread.call, self._meter.steps
        line = _user_line(caller, call)
        if pass_id >= 0:
            return _context_of((line or _main_line(), call.layer if call else None, None, "backward", steps))
        if call is not None:
            site = call.site
            is_training = site.has_grad_enabled and (not site.is_in_eval_mode or site.is_differentiated)
            phase = "forward" if is_training else "evaluation"
            return _context_of((line or _main_line(), call.layer, site, phase, steps + is_training))
        if self._is_in_optimizer and not torch.is_grad_enabled():  # a closure runs in it too, with autograd on
            return _context_of((line, None, None, "optimizer", steps))
        return _context_of((line, self._thread.compiled, None, "other" if self.last_site or steps else "setup", steps))


_CALLS_MODULE = Activity._call_module.__code__


def _user_line(frame: FrameType | None, call: _Call | None) -> Line | None:
    """As `frames.user_line`. A library's model lies deep, so the frames above a module's call are searched once."""
    is_users = frames.is_users
    while frame is not None:
        code = frame.f_code
        if is_users[code.co_filename]:
            return code.co_filename, frame.f_lineno or code.co_firstlineno
        if code is _CALLS_MODULE and call is not None:
            if call.line is _NOT_SOUGHT:
                call.line = _user_line(frame.f_back, call.outer)
            return call.line
        frame = frame.f_back
    return None


def _main_line() -> Line | None:
    return frames.user_line(frames.main_frame())
