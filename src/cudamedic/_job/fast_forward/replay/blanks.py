"""Gives a replayed call its result: tensors of the known shapes with no values, and an idle backward pass.

Autograd's engine takes longer over a model's weights than over all the rest of a replayed step. So a call's node is
joined to its inputs alone, and hands the weights their gradients itself. A backward pass in which anything may be
waiting for those gradients gets further roots, which lead to the weights.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ... import private_torch
from ...operators.skipping.placeholders import ORDINARY, Unknowns
from ...probe import events
from .deferred_memory import Gradients
from .job_hooks import JobHooks, are_hooked, have_registries
from .records import CallRecord, Family, OutputShape

# It stands in a node for the weights, so that the outputs need a gradient even if no input does.
ANCHOR = torch.zeros((), device="cpu", requires_grad=True)


@dataclass(slots=True)
class Call:
    family: Family
    record: CallRecord
    weights: list[Tensor]
    unknowns: Unknowns
    hooks: JobHooks
    hook_count: int  # at the time of the call
    is_joined: bool  # to its weights from the start, since DDP may search the graph for them
    # In a backward pass: the stand-ins for the weights' gradients, or None if something may be waiting for real ones.
    hollow_gradients: Callable[[], Gradients | None]

    def are_weights_awaited(self) -> bool:
        """A weight's accumulator holds it, and lives only while a graph leads to it, or it is kept for its hooks."""
        if self.is_joined or max(map(private_torch.use_count, self.weights), default=1) > 1:
            return True
        if self.family.unhooked_at != (hook_count := self.hooks.count()):
            if have_registries(self.weights):
                return are_hooked(self.weights)
            self.family.unhooked_at = hook_count
        return False


def result_of(call: Call, inputs: list[Tensor], defer_graph: Callable[[CallRecord, list[Tensor]], Tensor]) -> Any:
    record = call.record
    differentiable: Any = ()
    if record.differentiable:
        ends = call.weights if call.is_joined else [ANCHOR]
        differentiable = iter(_Replayed.apply((call, inputs, defer_graph(record, inputs)), *inputs, *ends))
    tensors = []
    for output in record.outputs:
        tensor = next(differentiable) if output.requires_grad else _blank(output, call.unknowns)
        tensors.append(tensor if output.kind is Tensor else _dressed(tensor, output, inputs))
    if record.tree is None:
        return tensors[0]
    return record.tree.unflatten([leaf[0] if isinstance(leaf, tuple) else tensors[leaf] for leaf in record.leaves])


def _blank(output: OutputShape, unknowns: Unknowns) -> Tensor:
    tensor = torch.empty_strided(output.shape, output.strides, dtype=output.dtype, device=output.device)
    unknowns.mark(tensor, output.placeholder)
    return tensor


def _dressed(tensor: Tensor, output: OutputShape, inputs: list[Tensor]) -> Tensor:
    """A subclass hands its inputs' attributes on to its results."""
    tensor = tensor.as_subclass(output.kind)
    tensor.__dict__.update(next((vars(each) for each in inputs if type(each) is output.kind), {}))
    return tensor


class _Replayed(torch.autograd.Function):
    """One node for the whole call."""

    @staticmethod
    def forward(context: Any, parts: tuple[Call, list[Tensor], Tensor], *_tensors: Tensor) -> tuple[Tensor, ...]:
        call, inputs, graph = parts
        context.set_materialize_grads(False)
        context.save_for_backward(graph)
        context.call, context.inputs = call, [(each.shape, each.dtype, each.device) for each in inputs]
        context.has_root = False
        # The numbers of the outputs that got a gradient in the latest pass, and of those that would in an idle one.
        context.used = context.owed = None
        return tuple([_blank(output, call.unknowns) for output in call.record.differentiable])

    @staticmethod
    def backward(context: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        call: Call = context.call
        (token,) = context.saved_tensors  # it raises if the graph has been freed
        events.replayed_node.tell()
        context.used = {number for number, gradient in enumerate(incoming) if gradient is not None}
        of_inputs: list[Tensor | None] = [None] * len(context.inputs)
        with private_torch.no_torch_function():
            for number in context.used:
                for position in call.record.differentiable[number].inputs:
                    if of_inputs[position] is None:
                        shape, dtype, device = context.inputs[position]
                        blank = torch.empty(shape, dtype=dtype, device=device)
                        of_inputs[position] = _as_gradient(blank, call, (*token.graph.inputs, *incoming))
            positions = _weights_behind(call, context.owed or context.used)
            if call.is_joined:
                return None, *of_inputs, *_weight_gradients(call, positions)
            if context.has_root:
                return None, *of_inputs, torch.zeros_like(ANCHOR)
            _accumulate(call, positions)
        return None, *of_inputs, None


NODE: Any = private_torch.node_type(_Replayed)


class _Root(torch.autograd.Function):
    """Leads one backward pass to the weights that a replayed call has used."""

    @staticmethod
    def forward(context: Any, call: Call, positions: Sequence[int], *_weights: Tensor) -> Tensor:
        context.call, context.positions = call, positions
        return torch.empty(0, device=call.record.outputs[0].device)

    @staticmethod
    def backward(context: Any, _incoming: Tensor) -> tuple[Tensor | None, ...]:
        with private_torch.no_torch_function():
            return None, None, *_weight_gradients(context.call, context.positions)


def root_for_weights(node: Any, numbers: Iterable[int]) -> Tensor | None:
    """For a pass that gives these outputs of a call a gradient, if it needs one."""
    call: Call = node.call
    node.has_root = call.hollow_gradients() is None or call.are_weights_awaited()
    if not (node.has_root and (positions := _weights_behind(call, numbers))):
        return None
    with torch.inference_mode(False), torch.enable_grad():
        root = _Root.apply(call, positions, *call.weights)
    if not root.requires_grad:
        return None
    # It runs beside the call's node. If it came first, gradients would meet graphs that are long freed.
    private_torch.renumber_node(root.grad_fn, node._sequence_nr())
    return root


def _weights_behind(call: Call, numbers: Iterable[int]) -> Sequence[int]:
    outputs = list(map(call.record.differentiable.__getitem__, numbers))
    return outputs[0].weights if len(outputs) == 1 else sorted({at for output in outputs for at in output.weights})


def _as_gradient(blank: Tensor, call: Call, sources: Iterable[Tensor | None] = ()) -> Tensor:
    """With `create_graph` it derives from all that a real one could."""
    call.unknowns.mark(blank, ORDINARY)
    if torch.is_grad_enabled() and blank.is_floating_point():
        derived = (each for each in (*call.weights, *sources) if each is not None and each.requires_grad)
        blank.add_(sum(each.sum().real.to(blank.device) for each in derived))
    return blank


def _weight_gradients(call: Call, positions: Sequence[int]) -> list[Tensor | None]:
    """For the engine, which has an edge to each weight."""
    gradients: list[Tensor | None] = [None] * len(call.weights)
    if (hollow := call.hollow_gradients()) and not are_hooked(call.weights):
        hollow.accumulate(call.weights, positions)
    else:
        for position in positions:
            gradients[position] = _as_gradient(torch.empty_like(call.weights[position]), call)
    return gradients


def _accumulate(call: Call, positions: Sequence[int]) -> None:
    """In the engine's place."""
    if hollow := call.hollow_gradients():
        hollow.accumulate(call.weights, positions)
        return
    for weight in map(call.weights.__getitem__, positions):  # the gear has changed in the middle of the pass
        if weight.grad is None:
            weight.grad = torch.empty_like(weight)
        call.unknowns.mark(weight.grad, ORDINARY)
