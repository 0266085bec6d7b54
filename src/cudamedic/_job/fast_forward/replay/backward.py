"""Stands in each backward pass once replay has begun.

A pass that leads from a loss to replayed calls alone is idle, once one like it has run. The engine then gets no
gradient to hand on. It still visits each node, checks that what the node saved is there and unchanged, and frees that,
but it starts no kernel. Any other pass runs, with further roots if something may be waiting for the weights' gradients.
"""

import functools
import math
import operator
import re
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...._core.patching import Function, replace
from ... import private_torch
from ...operators.skipping.placeholders import Unknowns
from ...probe import events, frames
from ...probe.work_meter import Meter
from . import blanks
from .gear import Gear
from .job_hooks import JobHooks
from .records import Family

RELAYS_ERRORS = True  # see _core/patching.py

# The nodes that torch generates from its table of derivatives, and that of a copy.
_GENERATED = re.compile(r"\w+Backward\d+|CopyBackwards")
_MAX_OUTLINES = 256

_Outputs = dict[Any, set[int]]  # by a replayed call's node: the numbers of its outputs that get a gradient


class _Graph(NamedTuple):
    outline: tuple[Any, ...]  # its nodes' kinds, types and edges
    sizes: list[int]  # of each gradient in it
    replayed: _Outputs


class BackwardReplayer:
    def __init__(self, meter: Meter, gear: Gear, unknowns: Unknowns, hooks: JobHooks) -> None:
        self._meter = meter
        self._gear = gear
        self._unknowns = unknowns
        self._hooks = hooks
        self._generation = 0
        self._largest: dict[tuple[Any, ...], list[int]] = {}  # by outline: the sizes of a pass of this generation
        self.recorded: weakref.WeakSet[Family] = weakref.WeakSet()  # with a graph, since a step last ended
        self.is_plain = False  # the latest pass only leaves gradients in all the weights

    def install(self) -> None:
        replace(torch.autograd, "backward", self._begin)
        events.backward.around(self._run)

    def _begin(self, backward: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Before torch makes the loss's own gradient, which an idle pass does not need."""
        root, keeps_graph = _as_plain(*args, **kwargs) if self._meter.is_replaying else (None, False)
        with private_torch.no_torch_function():
            graph = None if root is None else self._graph_behind(root)
        if root is None or graph is None:
            return backward(*args, **kwargs)
        if self._generation != self._gear.generation or len(self._largest) > _MAX_OUTLINES:
            self._generation = self._gear.generation
            self._largest.clear()
        largest = self._largest.get(graph.outline)
        if largest and all(map(operator.ge, largest, graph.sizes)):
            return self._run_idle(root, keeps_graph, graph.replayed)
        backward(*args, **kwargs)
        if all(node.used == numbers for node, numbers in graph.replayed.items()):  # or else an edge carries nothing
            self._largest[graph.outline] = graph.sizes
        return None

    def _graph_behind(self, root: Tensor) -> _Graph | None:
        """None if anything in it may want a gradient."""
        if root.grad_fn is None or not root.is_cuda or self._unknowns.get(root) is None or self._meter.peers:
            return None
        outline: list[Any] = [torch.are_deterministic_algorithms_enabled()]
        positions: dict[Any, int] = {}
        replayed: _Outputs = defaultdict(set)
        edges: list[tuple[Any, int]] = [(root.grad_fn, root.output_nr)]
        for node, number in edges:
            kind: type = type(node)
            if node is not None and node not in positions:
                positions[node] = len(positions)
                if kind is blanks.NODE:
                    # All the nodes that lead to a call's are younger than it, and so are their hooks.
                    if node.call.hook_count != self._hooks.count() or node.call.are_weights_awaited():
                        return None
                    edges += node.next_functions[:-1]  # the last leads to the anchor
                elif _saved_by(kind) is None:
                    return None
                else:
                    edges += node.next_functions
            outline += positions.get(node), number
            if kind is blanks.NODE:
                replayed[node].add(number)
        try:
            return _Graph(*_describe(positions, outline), replayed) if replayed else None
        except RuntimeError:  # a saved tensor has been freed or changed, which the engine must report
            return None

    def _run_idle(self, root: Tensor, keeps_graph: bool, replayed: _Outputs) -> None:
        for node, numbers in replayed.items():
            node.owed, node.has_root = numbers, False
        handle = self._hooks.hang_own(root.grad_fn, _drop)
        try:
            private_torch.run_backward((root,), _IdleSeeds((root,)), keeps_graph)
        finally:
            handle.remove()
            for node in replayed:
                node.owed = None

    def _run(self, run: Function, /, roots: Any, seeds: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._gear.is_on:
            return run(roots, seeds, *args, **kwargs)
        if private_torch.is_in_backward():
            return self._reach_weights(run, roots, seeds, *args, **kwargs)
        trains = bool(kwargs.get("accumulate_grad"))
        self.is_plain = trains and not any(args[1:3])  # `create_graph`, and `inputs`
        if any(args[1:2]):
            self._note_second_graph(roots)
        if type(seeds) is not _IdleSeeds:
            run = functools.partial(self._reach_weights, run)
        # Handing a pass over to autograd's own thread takes longer than replaying it.
        with torch.autograd.set_multithreading_enabled(not self._meter.is_replaying):
            gradients = run(roots, seeds, *args, **kwargs)
        if trains:
            self._gear.end_step()
            if self.recorded:
                self.recorded.clear()
        return gradients

    def _note_second_graph(self, roots: Any) -> None:
        """A pass with `create_graph`. Through a replayed call it is only a stand-in, until one like it has been run."""
        with private_torch.no_torch_function():
            edges = _edges_behind(roots) if self._meter.replays else []
        replayed = [node.call.family for node, _ in edges if isinstance(node, blanks.NODE)]
        for family in (*self.recorded, *replayed):
            family.is_differentiated_twice = True
        line = frames.user_line(sys._getframe()) or ("", 0)
        if replayed:
            self._meter.unrehearsed_second_graphs.add(line)
            self._gear.rehearse(is_new=True)
        else:
            self._meter.unrehearsed_second_graphs.discard(line)

    def _reach_weights(self, run: Function, /, roots: Any, seeds: Any, *args: Any, **kwargs: Any) -> Any:
        with private_torch.no_torch_function():
            replayed = _replayed_behind(roots) if self._meter.replays else {}
            more = [root for each in replayed.items() if (root := blanks.root_for_weights(*each)) is not None]
        if not more:
            return run(roots, seeds, *args, **kwargs)
        keeps_graph, creates_graph, inputs, *rest = args
        # Asked for a weight's gradient, the engine must pass through the call's own node too, which frees its graph.
        anchor = (blanks.ANCHOR,) if any(isinstance(each, nn.Parameter) for each in inputs) else ()
        roots, seeds = (*roots, *more), (*seeds, *map(torch.empty_like, more))
        gradients = run(roots, seeds, keeps_graph, creates_graph, (*inputs, *anchor), *rest, **kwargs)
        return gradients[: len(inputs)] if isinstance(gradients, tuple) else gradients


class _IdleSeeds(tuple[Tensor, ...]):
    """The engine insists on a gradient for the loss, which `_drop` then takes away."""


def _drop(gradients: tuple[Any, ...]) -> tuple[None, ...]:
    return (None,) * len(gradients)


def _as_plain(
    tensors: Any = None,
    grad_tensors: Any = None,
    retain_graph: Any = None,
    create_graph: Any = False,
    *others: Any,
    inputs: Any = None,
    **unknown: Any,
) -> tuple[Tensor | None, bool]:
    """The loss and whether its graph is kept, if these arguments of `torch.autograd.backward` ask for no more."""
    asks_more = grad_tensors is not None or create_graph or inputs is not None or others or unknown
    if asks_more or not isinstance(tensors, Tensor) or torch.overrides.has_torch_function_unary(tensors):
        return None, False
    is_loss = tensors.numel() == 1 and tensors.is_floating_point()
    is_alone = not (private_torch.is_in_backward() or private_torch.is_tracing())
    return tensors if is_loss and is_alone else None, bool(retain_graph)


@functools.cache
def _saved_by(kind: type) -> list[str] | None:
    """None if such a node needs a gradient: a `Function` would be handed zeros, and a leaf must get its own."""
    is_generated = private_torch.is_built_in_node(kind) and _GENERATED.fullmatch(kind.__name__)
    return private_torch.saved_tensor_names(kind) if is_generated else None


def _describe(nodes: Iterable[Any], outline: list[Any]) -> tuple[tuple[Any, ...], list[int]]:
    """Completes the outline, and gives the sizes. A loss may refuse its target's type only in the backward pass."""
    sizes = []
    for node in nodes:
        kind: type = type(node)
        outline.append(node.call.family if kind is blanks.NODE else kind)
        for gradient in private_torch.gradient_outlines(node):
            outline.append(gradient.dtype)
            sizes.append(math.prod(gradient.shape))
        for name in _saved_by(kind) or ():
            saved = getattr(node, name)
            outline.append(saved.dtype if isinstance(saved, Tensor) else None)
    return tuple(outline), sizes


def _replayed_behind(roots: Iterable[Any]) -> _Outputs:
    """Of the nodes that are not joined to their weights."""
    found: _Outputs = defaultdict(set)
    for node, number in _edges_behind(roots):
        if isinstance(node, blanks.NODE) and not node.call.is_joined:
            found[node].add(number)
    return found


def _edges_behind(roots: Iterable[Any]) -> list[tuple[Any, int]]:
    """The roots are tensors or edges."""
    edges: list[tuple[Any, int]] = [
        (root.grad_fn if isinstance(root, Tensor) else root.node, root.output_nr) for root in roots
    ]
    seen: set[Any] = {None}
    for node, _ in edges:
        if node not in seen:
            seen.add(node)
            edges += node.next_functions
    return edges
