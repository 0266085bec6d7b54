"""The memory that replayed calls owe: their graphs' saved tensors, and their weights' gradients.

Allocating those in every step would cost about as much as rehearsing it. So they are only counted, and are allocated as
soon as anything is rehearsed beside them. A replayed step thus holds less than a real one would, and raises no peak.
"""

import mmap
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import private_torch
from ...operators.skipping.placeholders import ORDINARY, Unknowns

Block = tuple[int, torch.device]  # with its size in bytes

_ALIGNMENT_BYTES = 512
_EMPTY = torch.empty(0, device="cpu")


class DeferredGraph:
    """Stands for what one call saved for its backward pass, and lives as long."""

    def __init__(self, size_bytes: int, blocks: Sequence[Block], inputs: list[Tensor]) -> None:
        """`blocks` are some that the call allocated, the largest first. Blocks of those sizes lie in torch's cache."""
        self.size_bytes = size_bytes
        self._blocks = blocks
        self.inputs = inputs
        self._held: list[Tensor] = []

    def allocate(self) -> None:
        for size_bytes, device in self._blocks:
            if size_bytes <= self.size_bytes:
                self.size_bytes -= size_bytes
                self._held.append(torch.empty(size_bytes, dtype=torch.uint8, device=device))
        self.size_bytes = 0


class Gradients:
    """One for each weight of a model. They lie in address space of their own, which no GPU is charged for."""

    def __init__(self, weights: list[Tensor], unknowns: Unknowns, find_weights: Callable[[], list[Tensor]]) -> None:
        self._unknowns = unknowns
        self._find_weights = find_weights
        self.tensors = [_hollow_like(weight) if weight.requires_grad else None for weight in weights]
        for tensor in self.tensors:
            if tensor is not None:
                unknowns.mark(tensor, ORDINARY)
        self._attached: list[Tensor] = []
        self._attached_bytes = 0
        self._positions: Sequence[int] = ()

    def accumulate(self, weights: list[Tensor], positions: Sequence[int]) -> None:
        tensors, mark = self.tensors, self._unknowns.mark
        for position in positions:
            weight = weights[position]
            if (gradient := weight.grad) is None:
                weight.grad = tensors[position]
            else:
                mark(gradient, ORDINARY)
        if positions is not self._positions and positions:
            self._positions = positions
            self._attached = [tensor for position in positions if (tensor := tensors[position]) is not None]
            self._attached_bytes = sum(tensor.nbytes for tensor in self._attached)

    @property
    def owed_bytes(self) -> int:
        """Gradients are dropped together, so one tells for all."""
        return self._attached_bytes if self._attached and private_torch.use_count(self._attached[0]) > 1 else 0

    def allocate(self) -> None:
        if any(private_torch.use_count(tensor) > 1 for tensor in self.tensors if tensor is not None):
            hollow = set(map(id, filter(torch.is_tensor, self.tensors)))
            for weight in self._find_weights():
                if weight.is_leaf and id(weight.grad) in hollow:
                    gradient = torch.empty_like(weight)
                    self._unknowns.mark(gradient, ORDINARY)
                    weight.grad = gradient


def _hollow_like(weight: Tensor) -> Tensor:
    outline = torch.empty_like(weight, device="meta")
    size_bytes = outline.untyped_storage().nbytes() + _ALIGNMENT_BYTES
    pages = torch.frombuffer(mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE), dtype=torch.uint8)
    storage = private_torch.storage_at(pages.data_ptr(), weight.device, size_bytes)
    vars(storage)["_cudamedic_pages"] = pages
    return weight.new_empty(0).set_(storage, 0, outline.shape, outline.stride())


class DeferredMemory:
    def __init__(self, allocated_bytes: Callable[[], int]) -> None:
        self.allocated_bytes = allocated_bytes
        self._graphs: dict[weakref.ref[DeferredGraph], int] = {}  # with their sizes in bytes
        self._gradients: set[weakref.ref[Gradients]] = set()

    def defer(self, graph: DeferredGraph) -> Tensor:
        """A token to save for the backward pass, so that autograd frees the graph when it would free a real one."""
        token: Any = _EMPTY.data  # a new tensor, with no operator
        token.graph = graph
        self._graphs[weakref.ref(graph, self._forget)] = graph.size_bytes
        return token

    def _forget(self, graph: "weakref.ref[DeferredGraph]") -> None:
        self._graphs.pop(graph, None)

    def add_gradients(self, gradients: Gradients) -> None:
        self._gradients.add(weakref.ref(gradients, self._gradients.discard))

    def in_use_bytes(self) -> int:
        in_use_bytes = self.allocated_bytes() + sum(self._graphs.values())
        for held in tuple(self._gradients):
            if gradients := held():
                in_use_bytes += gradients.owed_bytes
        return in_use_bytes

    def allocate(self) -> None:
        references: list[weakref.ref[Any]] = [*self._gradients, *self._graphs]
        owing = [held() for held in references]
        self._graphs.clear()
        with private_torch.no_torch_function(), torch.inference_mode(False):
            for each in filter(None, owing):
                each.allocate()
