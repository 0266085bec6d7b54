"""Gives a replayed call its result: tensors of the known shapes with no values, and an idle backward pass."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import private_torch
from ...operators.skipping.placeholders import ORDINARY, Unknowns
from .deferred_memory import Gradients
from .records import Output, Record

_hooks_of = operator.attrgetter("_backward_hooks", "_post_accumulate_grad_hooks")


class Call(NamedTuple):
    record: Record
    inputs: list[Tensor]
    weights: list[Tensor]
    unknowns: Unknowns
    defer_graph: Callable[[], Tensor]
    # In the backward pass: the stand-ins for the weights' gradients, or None if something may be waiting for real ones.
    hollow_gradients: Callable[[], Gradients | None]


def result_of(call: Call) -> Any:
    record, outputs = call.record, call.record.outputs
    differentiable = iter(
        _Replayed.apply(call, *call.inputs, *call.weights) if any(output.requires_grad for output in outputs) else ()
    )
    tensors = [
        _dressed(next(differentiable) if output.requires_grad else _blank(output, call.unknowns), output, call.inputs)
        for output in outputs
    ]
    if record.tree is None:
        return tensors[0]
    return record.tree.unflatten([leaf[0] if isinstance(leaf, tuple) else tensors[leaf] for leaf in record.leaves])


def _blank(output: Output, unknowns: Unknowns) -> Tensor:
    tensor = torch.empty_strided(output.shape, output.strides, dtype=output.dtype, device=output.device)
    unknowns.mark(tensor, output.placeholder)
    return tensor


def _dressed(tensor: Tensor, output: Output, inputs: list[Tensor]) -> Tensor:
    """A subclass hands its inputs' attributes on to its results."""
    if output.kind is Tensor:
        return tensor
    tensor = tensor.as_subclass(output.kind)
    tensor.__dict__.update(next((vars(each) for each in inputs if type(each) is output.kind), {}))
    return tensor


class _Replayed(torch.autograd.Function):
    """One node for the whole call, joined to its inputs and its weights as its true graph would be."""

    @staticmethod
    def forward(context: Any, call: Call, *_tensors: Tensor) -> tuple[Tensor, ...]:
        context.set_materialize_grads(False)
        context.save_for_backward(call.defer_graph())
        context.call = call._replace(inputs=[], defer_graph=None)  # type: ignore[arg-type]
        context.inputs = [(each.shape, each.dtype, each.device) for each in call.inputs]
        return tuple(_blank(output, call.unknowns) for output in call.record.outputs if output.requires_grad)

    @staticmethod
    def backward(context: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        call: Call = context.call
        _ = context.saved_tensors  # it raises if the graph has been freed
        outputs = (output for output in call.record.outputs if output.requires_grad)
        used = [output for output, gradient in zip(outputs, incoming, strict=True) if gradient is not None]
        weights = used[0].weights if len(used) == 1 else sorted({at for output in used for at in output.weights})
        first_weight = 1 + len(context.inputs)
        gradients: list[Tensor | None] = [None] * (first_weight + len(call.weights))
        with private_torch.no_torch_function():
            for position in {position for output in used for position in output.inputs}:
                shape, dtype, device = context.inputs[position]
                gradients[1 + position] = torch.empty(shape, dtype=dtype, device=device)
            hollow = call.hollow_gradients()
            if hollow and not any(map(any, map(_hooks_of, call.weights))):
                hollow.accumulate(call.weights, weights)
            else:
                for position in weights:
                    gradients[first_weight + position] = torch.empty_like(call.weights[position])
            for gradient in filter(torch.is_tensor, gradients):
                call.unknowns.mark(gradient, ORDINARY)
                if torch.is_grad_enabled() and gradient.is_floating_point():  # `create_graph`
                    gradient.add_(sum(weight.sum() for weight in call.weights if weight.requires_grad))
        return tuple(gradients)
