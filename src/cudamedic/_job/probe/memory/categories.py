"""Tells the ledger what each tensor is for, as the job shows it."""

import sys
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ...._core.tracebacks import runs
from ... import private_torch
from ...operators.intercept import Operator, tensors_in
from .. import frames
from ..tracking.modules import CallSite, Layer, OperatorContext
from ..tracking.tensor_origins import address_of
from .blocks import ACTIVATIONS, GRADIENTS, INPUTS, OPTIMIZER_STATE, TEMPORARIES, WEIGHTS, Ledger, Note, now_us

RNN_RESERVE = "cuDNN's reserve space"
_CONVOLUTIONS = {"cudnn_convolution", "cudnn_convolution_transpose", "convolution_backward"}
_COPIES_WEIGHTS = torch.nn.Module._apply, torch.nn.RNNBase._apply, torch.nn.Parameter.__deepcopy__


class Categories:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._owners: dict[int, Layer] = {}  # by a weight's id, which its successor overwrites
        self._trained_models: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()

    def note_allocation(self, tensor: Tensor, context: OperatorContext) -> None:
        self._ledger.note(Note(now_us(), [address_of(tensor)], _kind(context, []), context))

    def note_operator(
        self, operator: Operator, inputs: list[Tensor], outputs: list[Tensor], context: OperatorContext
    ) -> None:
        kind, name, workspace_bytes = _kind(context, inputs), operator.name, 0
        if name == "copy" and context.phase in ("setup", "other") and _is_copying_a_model():
            kind = WEIGHTS
        elif name == "_cudnn_rnn":
            self._ledger.note(Note(now_us(), [address_of(outputs[3])], kind, None, RNN_RESERVE))
        elif name in _CONVOLUTIONS:  # the plans for tensor cores copy their operands into another layout
            operands = inputs[:3] if name == "convolution_backward" else (*inputs[:2], outputs[0])
            workspace_bytes = sum(operand.nbytes for operand in operands)
        addresses = [address_of(output) for output in outputs]
        self._ledger.note(
            Note(now_us(), addresses, kind, context, maker=name, owners=None, workspace_bytes=workspace_bytes)
        )

    def note_end_of_backward(self) -> None:
        """A job may have no optimizer, or clear its gradients before it uses one."""
        models, self._trained_models = self._trained_models, weakref.WeakValueDictionary()
        self._note_gradients([weight for model in models.values() for weight in nn.Module.parameters(model)])

    def note_model(self, site: CallSite, layers: list[tuple[nn.Module, Layer]]) -> None:
        if site.has_grad_enabled:
            self._trained_models[id(layers[0][0])] = layers[0][0]
        weights = []
        for module, layer in layers:
            for registry in (module._parameters, module._buffers, vars(module).get("_former_parameters", {})):
                for weight in registry.values():
                    if weight is not None:
                        weights.append(weight)
                        self._owners[id(weight)] = layer
        self.note_weights(weights)

    def note_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        self.note_weights([weight for group in optimizer.param_groups for weight in group["params"]])
        states = ((weight, state) for weight, state in optimizer.state.items() if isinstance(state, dict))
        self._note(OPTIMIZER_STATE, ((t, weight) for weight, state in states for t in tensors_in(state.values())))

    def _note_gradients(self, weights: list[Tensor]) -> None:
        with private_torch.no_torch_function():
            self._note(GRADIENTS, ((w.grad, w) for w in weights if w.is_leaf and w.grad is not None))

    def note_weights(self, weights: list[Tensor]) -> None:
        self._note(WEIGHTS, ((weight, weight) for weight in weights))
        self._note_gradients(weights)

    def _note(self, kind: int, tensors_and_weights: Iterable[tuple[Any, Tensor]]) -> None:
        if pairs := list(tensors_and_weights):
            addresses = [address_of(tensor) for tensor, _ in pairs]
            owners = [self._owners.get(id(weight)) for _, weight in pairs]
            self._ledger.note(Note(now_us(), addresses, kind, None, "", owners))


def _kind(context: OperatorContext, inputs: list[Tensor]) -> int:
    if context.layer is not None:
        return ACTIVATIONS
    if context.phase in ("backward", "optimizer"):
        return TEMPORARIES
    return ACTIVATIONS if any(tensor.requires_grad for tensor in inputs) else INPUTS


def _is_copying_a_model() -> bool:
    for frame in frames.upwards(sys._getframe()):
        if frames.is_users[frame.f_code.co_filename]:
            break
        if any(runs(frame, function) for function in _COPIES_WEIGHTS):
            return True
    return False
