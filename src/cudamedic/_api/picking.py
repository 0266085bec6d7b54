"""Chooses a GPU for this process. It asks NVML, so it starts no CUDA context and imports no torch."""

import os

from .._inspector.nvml import read_driver
from .._watch import choice


def pick_gpu() -> int:
    """The GPU with the most free memory, as this process's torch numbers it: `torch.cuda.set_device(pick_gpu())`.

    It stays within CUDA_VISIBLE_DEVICES, and reserves nothing. Raises CannotRunError if no GPU can be used.
    """
    return choice.pick(1, read_driver().gpus, os.environ).cuda_indices[0]
