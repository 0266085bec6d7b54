"""Finds, after a failure, what a rehearsal notes along the way: the loader, and the layers that took part."""

import ast
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import DataLoader

from ..._core import facts
from ..._core.facts import index_ring
from ..._core.facts.faults import Loader
from ..._core.source import syntax
from ..probe import frames
from ..probe.loops.iterators import length_of
from ..probe.tracking.module_names import Models
from .index_checks import Caught


def loader_at(positions: list[frames.Position]) -> Loader | None:
    """The DataLoader of the innermost `for` loop of the user's that is over one."""
    for frame, line in reversed(positions):
        file = frame.f_code.co_filename
        blocks = syntax.enclosing(file, line) if frames.is_users[file] else []
        for loop in (block for block in reversed(blocks) if isinstance(block, ast.For)):
            for name in syntax.names_at(file, loop.lineno):
                if isinstance(loader := frames.look_up(frame, name), DataLoader):
                    made = syntax.assignment_before(file, loop.lineno, name)
                    return Loader(made, loader.batch_size, length_of(loader.sampler), loader.num_workers, None)
    return None


def assertion_of(caught: Caught) -> facts.Assertion:
    fact, module = index_ring.as_assertion(caught.breach), caught.module
    models = Models({})
    if fact.kind == "label":
        return replace(fact, head=models.head(torch.empty(0, device="cpu"), int(fact.high) + 1))
    if module is None:
        return fact
    layer = models.describe(module)
    context = replace(fact.context, module=layer, phase="forward", is_evaluating=not module.training)
    fact = replace(fact, context=context)
    weight: Any = module._parameters.get("weight")
    if fact.subject and weight is not None and tuple(weight.shape) == fact.subject.shape:
        return replace(fact, subject=replace(fact.subject, holder=facts.Holder(layer, "weight", "parameter")))
    return fact
