"""Says what held a real GPU's memory when it ran out, from the frames of the error, which still keep it all alive."""

import ast
import gc
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..._core.facts import Batch, OutOfMemory, Place, StackContext
from ..._core.facts.memory import Growth, IdleGraph, Referrer
from ..._core.facts.watching import TensorInventory, Variable
from ..._core.sizes import requested_bytes, size_in_message
from ..._core.source import syntax
from ..._core.source.variables import adding as adding_to
from ..._core.source.variables import loops_around
from .. import private_torch
from ..operators.intercept import tensors_in
from ..probe import frames
from ..probe.failures.frame_reader import Inspector, running_modules
from ..probe.loops.batch_shapes import reads_sequences
from ..probe.memory import referrers
from ..probe.memory.blocks import Block
from ..probe.tracking.tensor_origins import Origins, address_of
from .counters import PeakCounters, in_use
from .failure_context import loader_at

_MAX_VARIABLES = 3
_MAX_ITEMS = 200_000
_MIN_PILE_ITEMS = 3
_SHARE_WORTH_NAMING = 0.02
_TENSORS_IN_USE = 3  # with no graph: an operator's input, its output, and a skip connection
_DIFFERENTIATES = re.compile(r"backward\(|autograd\.grad\(")


class _Blocks:
    """The allocator's live blocks on one GPU. Each goes to the first that claims it."""

    def __init__(self, cuda_index: int) -> None:
        try:
            segments = [segment for segment in torch.cuda.memory_snapshot() if segment["device"] == cuda_index]
        except RuntimeError:  # `backend:cudaMallocAsync` keeps no such list
            segments = []
        blocks = (block for segment in segments for block in segment["blocks"])
        self.sizes = {block["address"]: block["size"] for block in blocks if block["state"] == "active_allocated"}

    def claim(self, tensors: Iterable[Any]) -> int:
        return sum(self.sizes.pop(address_of(tensor), 0) for tensor in tensors)


class OomInspector:
    def __init__(
        self, counters: PeakCounters, origins: Origins, inspector: Callable[[list[frames.Position]], Inspector]
    ) -> None:
        self._counters = counters
        self._origins = origins
        self._inspector = inspector
        self.inventory: TensorInventory | None = None

    def fact_of(self, error: BaseException, positions: list[frames.Position]) -> OutOfMemory | None:
        """`others_bytes` is left to the launcher, which can ask NVML."""
        message, inspector = str(error), self._inspector(positions)
        named = re.search(r"GPU (\d+)[ ;]", message)
        index = int(named[1]) if named else _gpu_with_no_room(inspector)
        context = inspector.context()
        with private_torch.no_torch_function():
            self._counters.refresh()
            allocated_bytes = size_in_message(message, "{} is allocated by PyTorch") or self._counters.allocated(index)
            blocks = _Blocks(index)
            model_bytes = self._claim_model(blocks, inspector, index)
            unclaimed = {address: Block(size, 0) for address, size in blocks.sizes.items()}
            variables, pile = _variables(blocks, positions, context)
            rest_bytes = max(allocated_bytes - model_bytes - sum(found.size_bytes for found in variables), 0)
            variables = [found for found in variables if found.size_bytes > _SHARE_WORTH_NAMING * allocated_bytes]
            self.inventory = self._inventory(message, index, variables[:_MAX_VARIABLES], rest_bytes)
            growth = self._counters.growth(index)
            if growth and unclaimed:
                referrer = referrers.find_referrer(unclaimed, self._counters.node_numbers(), self._origins, positions)
                growth = replace(growth, referrer=referrer)
            elif pile:
                growth = _growth_of(pile, index, context, rest_bytes)
            request_bytes = requested_bytes(message)
            idle = _idle_graph(inspector, positions, bool(pile and pile[1].holds_graph), rest_bytes, request_bytes)
            self._counters.update(index, idle_graph=idle)
            return OutOfMemory(
                index,
                request_bytes,
                allocated_bytes,
                others_bytes=0,
                context=context,
                batch=_batch(positions),
                growth=growth,
                dominant_layer=inspector.models.dominant_layer(),
                keeps_graph_in_evaluation=bool(idle),
            )

    def _claim_model(self, blocks: _Blocks, inspector: Inspector, index: int) -> int:
        weights = inspector.models.weights()
        optimizers = [thing for thing in gc.get_objects() if issubclass(type(thing), torch.optim.Optimizer)]
        states = (state for optimizer in optimizers for state in vars(optimizer).get("state", {}).values())
        sizes = {
            "weight_bytes": blocks.claim(weights),
            "gradient_bytes": blocks.claim(weight.grad for weight in weights if weight.is_leaf),
            "optimizer_bytes": blocks.claim(t for s in states if isinstance(s, dict) for t in tensors_in(s.values())),
        }
        for home in {weight.get_device() for weight in weights if weight.is_cuda}:
            self._counters.update(home, does_arithmetic=True)
        self._counters.update(index, **sizes)
        return sum(sizes.values())

    def _inventory(self, message: str, index: int, variables: list[Variable], rest_bytes: int) -> TensorInventory:
        reserved_bytes = self._counters.reserved(index)
        total, free = (size_in_message(message, text) for text in ("total capaci?ty of {}", "of which {} is free"))
        own = size_in_message(message, "this process has {} memory in use")
        return TensorInventory(
            tuple(variables),
            rest_bytes,
            unused_bytes=size_in_message(message, "{} is reserved by PyTorch but unallocated") or 0,
            outside_bytes=max(total - free - reserved_bytes, 0) if total and free is not None else 0,
            context_bytes=own - reserved_bytes if own and total and reserved_bytes < own <= total else None,
            allowed_bytes=size_in_message(message, "{} allowed"),
            looks=self._counters.looks(index),
        )


def _gpu_with_no_room(inspector: Inspector) -> int:
    """CUDA's own error names no GPU: take one with no context that the failing code names, or else the current one."""
    named, _ = inspector.missing_gpu(0)
    is_new = named is not None and named < torch.cuda.device_count() and named not in in_use()
    return named if named is not None and is_new else torch.cuda.current_device() if torch.cuda.is_initialized() else 0


Pile = tuple[Variable, Referrer]


def _variables(
    blocks: _Blocks, positions: list[frames.Position], context: StackContext
) -> tuple[list[Variable], Pile | None]:
    """The user's variables that hold memory, the largest first, and the container that the running loop adds to."""
    found, piles = [], []
    for name, value, files, package in referrers.reachable(positions):
        if isinstance(value, Tensor) and not package:
            found.append(Variable(name, blocks.claim([value])))
        elif type(value) in (list, tuple, deque, dict) and not package:
            items = itertools.islice(value.values() if isinstance(value, dict) else value, _MAX_ITEMS)
            tensors = [tensor for item in items for tensor in referrers.tensors_within(item) if tensor.is_cuda]
            found.append(Variable(name, blocks.claim(tensors), len(value)))
            adding = adding_to(files, name, context.stack) if len(tensors) >= _MIN_PILE_ITEMS else None
            if adding and any(_shares_loop(adding, place) for place in context.stack):
                holds_graph = any(tensor.grad_fn is not None for tensor in tensors)
                piles.append((found[-1], Referrer(name, adding, "container", holds_graph, items=len(value))))
    pile = max(piles, key=lambda pile: (pile[1].holds_graph, pile[0].size_bytes), default=None)
    return sorted(found, key=lambda variable: -variable.size_bytes), pile


def _shares_loop(adding: Place, running: Place) -> bool:
    return adding.file == running.file and any(syntax.spans(loop, running.line) for loop in loops_around(adding)[-1:])


def _growth_of(pile: Pile, index: int, context: StackContext, rest_bytes: int) -> Growth:
    """A loop with no optimizer's step in it."""
    variable, referrer = pile
    held_bytes = variable.size_bytes + (rest_bytes if referrer.holds_graph else 0)
    call = next((place for place in context.stack if referrer.place and _shares_loop(referrer.place, place)), None)
    rounds = variable.items
    return Growth(index, held_bytes // rounds, rounds, held_bytes, made_at=None, referrer=referrer, call=call)


def _idle_graph(
    inspector: Inspector, positions: list[frames.Position], piles_graphs: bool, kept_bytes: int, request_bytes: int
) -> IdleGraph | None:
    """A model in eval mode that builds a graph, in a block of code with no backward pass."""
    running = running_modules(positions)
    models = running[:1] or [module for module in inspector.models.modules if module._parameters]
    first_forward = next((at for at, (frame, _) in enumerate(positions) if frames.runs_forward(frame)), len(positions))
    within = (value for frame, _ in positions[first_forward:] for value in frames.variables(frame).values())
    has_graph = piles_graphs or any(isinstance(value, Tensor) and value.grad_fn is not None for value in within)
    callers = frames.user_places(positions[:first_forward])
    if not (has_graph and callers and models) or any(model.training for model in models):
        return None
    call = callers[-1]
    blocks = loops_around(call)[-1:] or syntax.enclosing(call.file, call.line)[-2:-1]
    block = blocks[0] if blocks else syntax.parse(call.file)
    if block is None or _DIFFERENTIATES.search(ast.unparse(block)):
        return None
    name = inspector.models.describe(running[0]).name if running else "the model"
    return IdleGraph(
        call,
        name,
        is_in_eval_mode=True,
        kept_bytes=kept_bytes,
        working_bytes=min(_TENSORS_IN_USE * request_bytes, kept_bytes),
        bytes_at_peak=kept_bytes,
        ran_out=True,
    )


def _batch(positions: list[frames.Position]) -> Batch | None:
    frame = next((frame for frame, _ in positions if frames.runs_forward(frame)), None)
    if frame is None:
        return None
    model, args, kwargs = (frames.look_up(frame, name) for name in ("self", "args", "kwargs"))
    inputs = [tensor for tensor in tensors_in((*args, *kwargs.values())) if not tensor.is_nested and tensor.dim()]
    if not inputs or not isinstance(model, nn.Module):
        return None
    batch, loader = max(inputs, key=torch.numel), loader_at(positions)
    is_sequence = batch.dim() <= 3 and reads_sequences(model)
    if loader and loader.batch_size in batch.shape[:2]:
        return Batch(tuple(batch.shape), is_sequence, loader.batch_size, loader.place)
    return Batch(tuple(batch.shape), is_sequence)
