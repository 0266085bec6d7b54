"""Tells the ledger what each tensor is for, as the job shows it."""

import functools
import itertools
import re
import sys
import weakref
from collections import Counter
from itertools import chain, compress, repeat
from operator import attrgetter, is_not, methodcaller
from time import time_ns
from typing import Any

import torch
from torch import Tensor, nn

from ...._core.tracebacks import is_ours, runs
from ... import private_torch
from ...operators.intercept import Operator, requires_grad, tensors_in
from .. import frames
from ..tracking.modules import CallSite, Layer, OperatorContext
from ..tracking.tensor_origins import addresses_of
from ..work_meter import Meter
from .blocks import ACTIVATIONS, GRADIENTS, INPUTS, KV_CACHE, LOGITS, OPTIMIZER_STATE, TEMPORARIES, WEIGHTS, Ledger
from .weights import companions, inner_tensors, vocabulary_of

RNN_RESERVE = "cuDNN's reserve space"
_CONVOLUTIONS = {"cudnn_convolution", "cudnn_convolution_transpose", "convolution_backward"}
_COPIES_WEIGHTS = torch.nn.Module._apply, torch.nn.RNNBase._apply, torch.nn.Parameter.__deepcopy__
_NAMES_A_CACHE = re.compile(r"(^|\.|_)(kv?|v|key|value)_?cache|cache_(k|v)", re.IGNORECASE)
# The modules that keep copies of weights and gradients for their collectives, and the functions that make each.
_SHARDERS = ("torch.distributed.fsdp", "torch.nn.parallel.distributed", "deepspeed.runtime")
_MAKES_GRADIENTS = re.compile(r"reduce|grad|ipg|_ddp_init_helper|^_pre_forward$")
_MAKES_WEIGHTS = re.compile(r"gather|shard|flatten|partition_param")
_FRAMES_TO_A_SHARDER = 3
_SMALLEST_BUFFER = 1 << 18  # elements

_is_leaf, _gradient_of, _weights_of = attrgetter("is_leaf"), attrgetter("grad"), attrgetter("_parameters")
_values_of, _exists = methodcaller("values"), functools.partial(is_not, None)


class Categories:
    def __init__(self, ledger: Ledger, meter: Meter) -> None:
        self._ledger = ledger
        self._meter = meter
        self._owners: dict[int, Layer] = {}  # by a weight's id, which its successor overwrites
        # By a model's id: the model, and then its layers that have weights.
        self._trained: dict[int, list[weakref.ref[nn.Module]]] = {}
        self._state_counts: dict[int, int] = {}  # by an optimizer's id
        self._vocabularies: set[int] = set()
        self._sites: set[CallSite] = set()

    def note_allocation(self, tensor: Tensor, context: OperatorContext) -> None:
        kind = self._special_kind(tensor, context) if self._vocabularies or self._meter.peers else None
        if kind is None:
            kind = ACTIVATIONS if self._meter.is_restoring_graphs else _kind(context, [])
        self._ledger.add((time_ns(), addresses_of([tensor]), kind, context, "", None, 0))

    def note_operator(
        self,
        operator: Operator,
        inputs: list[Tensor],
        outputs: list[Tensor],
        context: OperatorContext,
        addresses: tuple[int, ...] | None = None,
    ) -> None:
        kind, name, workspace_bytes = ACTIVATIONS if context.layer else _kind(context, inputs), operator.name, 0
        if name == "copy" and context.phase in ("setup", "other") and _is_copying_a_model():
            kind = WEIGHTS
        elif name == "_cudnn_rnn":
            self._ledger.add((time_ns(), addresses_of(outputs[3:4]), kind, None, RNN_RESERVE, None, 0))
        elif name in _CONVOLUTIONS:  # the plans for tensor cores copy their operands into another layout
            third = inputs[2] if name == "convolution_backward" else outputs[0]
            workspace_bytes = inputs[0].nbytes + inputs[1].nbytes + third.nbytes
        elif name == "cat" and self._vocabularies and context.phase == "evaluation" and _appends_a_token(inputs):
            kind = KV_CACHE
        elif self._vocabularies and outputs and self._are_logits(outputs[0], context):
            kind = LOGITS
        if inputs and outputs and outputs[0] is inputs[0] and kind != WEIGHTS:  # the block is not of its making
            addresses = ()
        elif addresses is None:
            addresses = addresses_of(outputs)
        self._ledger.add((time_ns(), addresses, kind, context, name, None, workspace_bytes))

    def _special_kind(self, tensor: Tensor, context: OperatorContext) -> int | None:
        if self._are_logits(tensor, context):
            return LOGITS
        return _kind_for_collectives() if self._meter.peers and tensor.numel() >= _SMALLEST_BUFFER else None

    def _are_logits(self, tensor: Tensor, context: OperatorContext) -> bool:
        """Or what a loss makes of them, or their gradient. A head's weights have the vocabulary first."""
        if context.phase in ("setup", "optimizer") or tensor.is_nested:
            return False
        return not self._vocabularies.isdisjoint(tensor.shape[1:])

    def note_cache(self, tensors: list[Tensor]) -> None:
        self._ledger.add((time_ns(), addresses_of(tensors), KV_CACHE, None, "", None, 0))

    def note_end_of_backward(self) -> None:
        """A job may have no optimizer, or clear its gradients before it uses one. This runs in every step."""
        if not self._meter.is_replaying:
            self._trained = {key: layers for key, layers in self._trained.copy().items() if _exists(layers[0]())}
            layers = filter(_exists, map(weakref.ref.__call__, chain.from_iterable(list(self._trained.values()))))
            self.note_weights(list(filter(_exists, chain.from_iterable(map(_values_of, map(_weights_of, layers))))))

    def note_model(self, site: CallSite, layers: list[tuple[nn.Module, Layer]]) -> None:
        if site.has_grad_enabled:
            self._trained[id(layers[0][0])] = [
                weakref.ref(module) for module, layer in layers if module._parameters or not layer.path
            ]
        weights: list[Tensor] = []
        caches: list[Tensor] = []
        for module, layer in layers:
            for registry in (module._parameters, module._buffers, vars(module).get("_former_parameters")):
                for name, weight in registry.items() if registry else ():
                    if weight is None:
                        continue
                    is_cache = registry is module._buffers and _is_cache(layer.kind, name)
                    (caches if is_cache else weights).append(weight)
                    self._owners[id(weight)] = layer
        self.note_weights(weights)
        if caches:
            self.note_cache(caches)
        if site not in self._sites:
            self._sites.add(site)
            self._vocabularies |= {vocabulary_of([module for module, _ in layers])} - {0}
            with private_torch.no_torch_function():
                pairs = [(tensor, weight) for weight in weights for tensor in companions(weight)]
            self._note(WEIGHTS, [tensor for tensor, _ in pairs], [weight for _, weight in pairs])

    def note_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        if self._meter.is_repeating and self._state_counts.get(id(optimizer)) == len(optimizer.state):
            return
        self._state_counts[id(optimizer)] = len(optimizer.state)
        trained = [weight for group in optimizer.param_groups for weight in group["params"]]
        if self._meter.peers and _is_called_by_deepspeed():  # its copies in float32 are sharded and offloaded as state
            copies = [each for each in trained if not isinstance(each, nn.Parameter)]
            trained = [each for each in trained if isinstance(each, nn.Parameter)]
            self._note(OPTIMIZER_STATE, copies, copies)
            self._note_gradients(copies)
        self.note_weights(trained)
        states, weights = [], []
        for weight, state in optimizer.state.items():
            for value in state.values() if isinstance(state, dict) else ():
                for tensor in (value,) if type(value) is Tensor else _unwrapped(value):
                    states.append(tensor)
                    weights.append(weight)
        self._note(OPTIMIZER_STATE, states, weights)

    def _note_gradients(self, weights: list[Tensor]) -> None:
        with private_torch.no_torch_function():
            leaves = list(filter(_is_leaf, weights))
            gradients = list(map(_gradient_of, leaves))
        exist = list(map(is_not, gradients, repeat(None)))
        self._note(GRADIENTS, list(compress(gradients, exist)), list(compress(leaves, exist)))

    def note_weights(self, weights: list[Tensor]) -> None:
        self._note(WEIGHTS, weights, weights)
        self._note_gradients(weights)

    def _note(self, kind: int, tensors: list[Any], weights: list[Tensor]) -> None:
        """Each tensor belongs to the weight at its position."""
        if tensors:
            owners, addresses = list(map(self._owners.get, map(id, weights))), addresses_of(tensors)
            if self._meter.peers and len(set(addresses)) < len(addresses):
                uses = Counter(addresses)  # a flat buffer is no one layer's, though tied weights are
                owners = [None if uses[address] > 2 else each for address, each in zip(addresses, owners, strict=True)]
            self._ledger.add((time_ns(), addresses, kind, None, "", owners, 0))
            self._ledger.keep_up(1)


@functools.lru_cache(maxsize=1024)
def _is_cache(module_kind: str, buffer_name: str) -> bool:
    return _NAMES_A_CACHE.search(f"{module_kind}.{buffer_name}") is not None


def _kind(context: OperatorContext, inputs: list[Tensor]) -> int:
    if context.layer is not None:
        return ACTIVATIONS
    if context.phase in ("backward", "optimizer"):
        return TEMPORARIES
    return ACTIVATIONS if any(map(requires_grad, inputs)) else INPUTS


def _unwrapped(value: Any) -> list[Tensor]:
    return [each for outer in tensors_in([value]) for each in inner_tensors(outer) or [outer]]


def _appends_a_token(inputs: list[Tensor]) -> bool:
    """To keys or values, which are batch x heads x tokens x width, or have the middle two the other way round."""
    if len(inputs) != 2 or any(tensor.is_nested or tensor.dim() != 4 for tensor in inputs):
        return False
    old, new = (tensor.shape for tensor in inputs)
    return any(old[dim] > new[dim] == 1 for dim in (1, 2))


def _kind_for_collectives() -> int | None:
    callers = (frame for frame in frames.upwards(sys._getframe()) if not is_ours(frame.f_code.co_filename))
    for frame in itertools.islice(callers, _FRAMES_TO_A_SHARDER):
        if not str(frame.f_globals.get("__name__")).startswith(_SHARDERS):
            return None
        if _MAKES_GRADIENTS.search(frame.f_code.co_name):
            return GRADIENTS
        if _MAKES_WEIGHTS.search(frame.f_code.co_name):
            return WEIGHTS
    return None


def _is_called_by_deepspeed() -> bool:
    return "deepspeed" in map(frames.package, frames.upwards(sys._getframe()))


def _is_copying_a_model() -> bool:
    for frame in frames.upwards(sys._getframe()):
        if frames.is_users[frame.f_code.co_filename]:
            break
        if frames.is_torch(frame) and any(runs(frame, function) for function in _COPIES_WEIGHTS):
            return True
    return False
