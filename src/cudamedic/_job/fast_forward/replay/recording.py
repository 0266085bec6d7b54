"""Watches one rehearsed call, and makes a record of it if leaving out a call like it could hide nothing.

It could if the call has an effect beyond its result, or if anything in it depends on values that are known: an index
that a kernel checks, a number that Python reads, a random choice.
"""

import random
import sys
from typing import Any

import torch
from torch import Tensor, nn

from ... import private_torch
from ...operators.intercept import Operator, tensors_in
from ...operators.skipping.placeholders import ORDINARY, Unknowns
from ...private_torch import storage_id
from ...probe.work_meter import Meter
from .deferred_memory import Block
from .module_state import COUNTS_OF_AVERAGES
from .records import CallRecord, OutputShape
from .signatures import Signature, is_ordinary

_READS = ("_local_scalar_dense", "equal")
_SLIDES = ("conv", "pool", "sample", "im2col", "col2im", "shuffle")
_CONSTANTS = (type(None), bool, int, float, str)


def _random_states() -> tuple[Any, ...]:
    numpy_random = sys.modules.get("numpy.random")
    of_numpy = numpy_random and repr(numpy_random.get_state(legacy=False)["state"]["pos"])
    return random.getstate(), of_numpy, bytes(torch.default_generator.get_state().tolist())


def _versions(tensors: list[Tensor]) -> list[int]:
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


class CallRecording:
    def __init__(
        self, model: nn.Module, weights: list[Tensor], signature: Signature, unknowns: Unknowns, meter: Meter
    ) -> None:
        self._weights = weights
        self._signature = signature
        self._unknowns = unknowns
        self._meter = meter
        # With its weights unknown, whatever the call still knows owes nothing to them.
        for weight in weights:
            if weight.is_floating_point() and is_ordinary(weight) and unknowns.get(weight) is None:
                unknowns.mark(weight, ORDINARY)
        self._varying = {storage_id(tensor) for tensor in signature.tensors}  # values that the next call will not share
        held = [
            value
            for module in model.modules()
            for name, value in (*module._buffers.items(), *vars(module).items())
            if isinstance(value, Tensor) and name not in COUNTS_OF_AVERAGES
        ]
        self._known = [tensor for tensor in held if not is_ordinary(tensor) or unknowns.get(tensor) is None]
        self._before = _random_states(), meter.collectives, _versions(signature.tensors)
        self._known_versions = _versions(self._known)
        self._blocks: dict[int, Block] = {}
        self._operators = 0
        self._is_resizable = True
        self._depends_on_values = False

    def note_operator(self, operator: Operator, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        self._operators += 1
        if not all(tensor.layout is torch.strided and not tensor.is_nested for tensor in (*inputs, *outputs)):
            self._depends_on_values = True
            return
        known = [tensor for tensor in inputs if tensor.is_cuda and self._unknowns.has_right_bytes(tensor)]
        varies = any(storage_id(tensor) in self._varying for tensor in known)
        is_download = bool(outputs) and not any(output.is_cuda for output in outputs)
        is_read = is_download or operator.name in _READS or operator.entry.is_sized_by_values
        self._depends_on_values |= bool(known) and (is_read or (varies and operator.entry.assertions is not None))
        self._is_resizable &= not any(word in operator.name for word in _SLIDES)
        if varies or operator.is_random:
            self._varying.update(map(storage_id, outputs))
        self._blocks.update({output.data_ptr(): (output.nbytes, output.device) for output in outputs if output.is_cuda})

    def record(self, result: Any, gained_bytes: int) -> CallRecord | None:
        """`gained_bytes` is how much more is allocated than before the call."""
        inputs = self._signature.tensors
        if self._depends_on_values or self._before != (_random_states(), self._meter.collectives, _versions(inputs)):
            return None
        changed = zip(self._known, self._known_versions, _versions(self._known), strict=True)
        if any(old != new and self._unknowns.get(tensor) is None for tensor, old, new in changed):
            return None
        leaves, tree = ([result], None) if isinstance(result, Tensor) else private_torch.flatten(result)
        tensors = list({id(leaf): leaf for leaf in tensors_in(leaves)}.values())
        if not tensors or not all(isinstance(leaf, (Tensor, *_CONSTANTS)) for leaf in leaves):
            return None
        outputs = [output for tensor in tensors if (output := self._describe(tensor))]
        if len(outputs) < len(tensors):
            return None
        positions = {id(tensor): position for position, tensor in enumerate(tensors)}
        return CallRecord(
            sizes=self._signature.sizes,
            outputs=tuple(outputs),
            leaves=tuple(positions[id(leaf)] if isinstance(leaf, Tensor) else (leaf,) for leaf in leaves),
            tree=tree,
            operators=self._operators,
            is_resizable=self._is_resizable,
            graph_bytes=max(gained_bytes - sum(tensor.nbytes for tensor in tensors), 0),
            blocks=sorted(self._blocks.values(), key=lambda block: -block[0]),
        )

    def _describe(self, tensor: Tensor) -> OutputShape | None:
        if not is_ordinary(tensor) or self._unknowns.has_right_bytes(tensor):
            return None
        others = (other for other in (*self._signature.tensors, *self._weights) if is_ordinary(other))
        placeholder, reached = self._unknowns.get(tensor), self._reached_from(tensor)
        if placeholder is None or placeholder.span or reached is None or storage_id(tensor) in map(storage_id, others):
            return None
        return OutputShape(
            shape=tuple(tensor.shape),
            strides=tensor.stride(),
            dtype=tensor.dtype,
            device=tensor.device,
            placeholder=placeholder,
            kind=type(tensor),
            requires_grad=tensor.requires_grad,
            weights=reached[0],
            inputs=reached[1],
        )

    def _reached_from(self, output: Tensor) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
        """The weights and inputs that get a gradient from it. None if anything else does, or if they are hidden."""
        weights = {id(each): position for position, each in enumerate(self._weights) if type(each) is nn.Parameter}
        inputs = list(enumerate(self._signature.tensors))
        ends = {(each.grad_fn, each.output_nr) if each.grad_fn else id(each): at for at, each in inputs}
        found_weights, found_inputs = set(), set()
        edges: list[tuple[Any, int]] = [(output.grad_fn, output.output_nr)]
        seen = set()
        for edge in edges:
            node = edge[0]
            leaf = id(getattr(node, "variable", None))
            if edge in ends or leaf in ends:
                found_inputs.add(ends[edge if edge in ends else leaf])
            elif leaf in weights:
                found_weights.add(weights[leaf])
            elif hasattr(node, "variable") or hasattr(node, "run_function"):  # a reentrant checkpoint has the second
                return None
            elif node is not None and node not in seen:
                seen.add(node)
                edges += node.next_functions
        return tuple(sorted(found_weights)), tuple(sorted(found_inputs))
