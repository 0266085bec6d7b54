"""Follows a process's part in a distributed job."""

import torch

from ...._core.facts import ProbeSettings
from ...virtual_gpu.executor import GpuExecutor
from ..recorder import Recorder
from ..work_meter import Meter


def install(settings: ProbeSettings, recorder: Recorder, meter: Meter, executor: GpuExecutor) -> None:
    """Called once torch is imported and the virtual GPU is on."""
    if not (torch.distributed.is_available() and torch.distributed.is_nccl_available()):
        return
    from ...virtual_gpu.distributed.network import network_of
    from . import pretence
    from .follower import Follower

    network = network_of(executor)
    if settings.world_size:
        network.pretends = True
        pretence.install(settings.world_size, recorder)
    network.observer = follower = Follower(recorder, meter, is_alone=network.pretends)
    follower.install()
