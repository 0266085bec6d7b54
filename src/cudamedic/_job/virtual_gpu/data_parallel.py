"""Values for the NCCL calls that `nn.DataParallel` makes within one process, which bypass the dispatcher.

Those between processes are the job of `distributed`.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.cuda.nccl
from torch import Tensor

from ..._core.patching import replace
from .. import private_torch
from ..operators import host
from ..operators.skipping.placeholders import ORDINARY
from .executor import GpuExecutor


def install(executor: GpuExecutor) -> None:
    replace(private_torch.bindings, "_broadcast", functools.partial(_broadcast, executor))
    replace(private_torch.bindings, "_broadcast_out", functools.partial(_broadcast, executor))
    replace(private_torch.bindings, "_broadcast_coalesced", functools.partial(_broadcast_coalesced, executor))
    replace(torch.cuda.nccl, "reduce", functools.partial(_reduce, executor))
    if torch.distributed.is_available() and torch.distributed.is_nccl_available():
        from .distributed.network import network_of

        network_of(executor).install()


def _fill(executor: GpuExecutor, pairs: list[tuple[Tensor, Tensor]]) -> None:
    pairs = [(copy, source) for copy, source in pairs if copy.device != source.device]
    for copy, _ in pairs:  # all of them first: several may share a storage
        executor.unknowns.clear(copy)
    for copy, source in pairs:
        copy.data.copy_(source.data)


def _broadcast(executor: GpuExecutor, original: Callable[..., Any], source: Tensor, where: Any) -> Any:
    copies = executor.with_room(executor.muted, original, source, where)
    _fill(executor, [(copy, source) for copy in copies])
    return copies


def _broadcast_coalesced(executor: GpuExecutor, original: Callable[..., Any], sources: list[Tensor], *args: Any) -> Any:
    per_gpu = executor.with_room(executor.muted, original, sources, *args)
    _fill(executor, [pair for copies in per_gpu for pair in zip(copies, sources, strict=True)])
    return per_gpu


def _reduce(
    executor: GpuExecutor,
    original: Callable[..., None],
    inputs: list[Tensor],
    output: Any = None,
    root: int = 0,
    **rest: Any,
) -> None:
    if rest.get("op") or not isinstance(output, Tensor):  # not DataParallel's sum, so the driver reports it
        original(inputs, output, root, **rest)
        return
    executor.muted(functools.partial(original, inputs, output, root, **rest))
    if executor.unknowns.among(inputs):
        executor.unknowns.mark(output, ORDINARY)
        return
    with host.plain_dispatch():
        host.view(output).copy_(functools.reduce(torch.add, map(host.view, inputs)))
    executor.unknowns.clear(output)
