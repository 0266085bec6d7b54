"""Chooses a GPU for this process. It asks NVML, so it starts no CUDA context and imports no torch."""

import os
import sys

from .._collect.machine.nvml import read_driver
from .._collect.watch import gpu_choice


def pick_gpu() -> int:
    """The GPU with the most free memory, as this process's torch numbers it: `torch.cuda.set_device(pick_gpu())`.

    It stays within CUDA_VISIBLE_DEVICES, and reserves nothing. Raises CannotRunError if no GPU can be used.
    """
    gpus, started_with = read_driver().gpus, _uuids_in_torch()
    is_known = bool(started_with) and set(started_with) <= {gpu.uuid for gpu in gpus}
    variables = {"CUDA_VISIBLE_DEVICES": ",".join(started_with)} if is_known else os.environ
    return gpu_choice.pick(1, gpus, variables).cuda_indices[0]


def _uuids_in_torch() -> list[str]:
    """Once CUDA has started, a change to the mask has no effect."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return []
    from .._job.private_torch import device_count

    cards = map(torch.cuda.get_device_properties, range(device_count()))
    return [f"GPU-{getattr(card, 'uuid', '')}" for card in cards]
