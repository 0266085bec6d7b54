"""`--world-size`: this process is rank 0, and no other rank runs.

Launchers start one process, and the rendezvous returns at once. A gloo group becomes torch's fake process group. An
NCCL group stays what it is, since the virtual NCCL waits for nobody, and so keeps its own checks and allocations.
"""

import dataclasses
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FakeProcessGroup, HashStore
from torch.distributed import distributed_c10d as c10d

from ...._core import patching
from ...._core.import_hooks import when_imported
from ..recorder import Recorder


def install(world_size: int, recorder: Recorder) -> None:
    def rendezvous(_original: Any, _url: str, rank: int = -1, size: int = -1, **_: Any) -> Iterator[Any]:
        rank = rank if rank >= 0 else int(os.environ["RANK"])
        if rank:  # the job has started more processes by its own means
            recorder.exit(0)
        yield HashStore(), rank, size if size > 0 else world_size

    patching.replace(c10d, "rendezvous", rendezvous)
    patching.assign(c10d, "ProcessGroupGloo", _FakeGloo)
    # It takes any group named gloo for a real one, and reads past the end of the fake.
    patching.wrap(dist, "Logger.set_construction_data_and_log", lambda _: lambda *_args, **_kwargs: None)
    when_imported(
        "torch.distributed.launcher.api", lambda module: patching.replace(module, "launch_agent", _launch_one)
    )
    when_imported("torch.multiprocessing.spawn", _spawn_one)


class _FakeGloo(dist.ProcessGroupGloo):
    def __new__(cls, _store: Any, rank: int, size: int, *_args: Any, **_kwargs: Any) -> Any:
        return getattr(FakeProcessGroup, "_create_internal", FakeProcessGroup)(rank, size)


def _launch_one(launch: Callable[..., Any], config: Any, *args: Any, **kwargs: Any) -> Any:
    """torchrun, and so `accelerate launch`, as if given `--standalone --nproc-per-node 1`."""
    alone = {"min_nodes": 1, "max_nodes": 1, "nproc_per_node": 1, "rdzv_configs": {}}
    config = dataclasses.replace(config, **alone, rdzv_backend="c10d", rdzv_endpoint="localhost:0")
    return launch(config, *args, **kwargs)


def _spawn_one(module: Any) -> None:
    def start_one(start: Callable[..., Any], fn: Any, args: Any = (), nprocs: int = 1, *rest: Any, **more: Any) -> Any:
        return start(fn, args, min(nprocs, 1), *rest, **more)

    patching.replace(module, "start_processes", start_one)
    patching.assign(torch.multiprocessing, "start_processes", module.start_processes)
