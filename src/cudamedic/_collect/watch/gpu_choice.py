"""Chooses the freest GPUs among those that a process may use. It reserves nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..._core import wording
from ..._core.errors import CannotRunError
from ..._core.facts.machine import Gpu
from ..machine.mask import read_mask


@dataclass(frozen=True)
class GpuChoice:
    gpus: tuple[Gpu, ...]  # the freest first
    cuda_indices: tuple[int, ...]  # as a process with the present mask numbers them
    mask: str  # the CUDA_VISIBLE_DEVICES that shows these alone


def pick(count: int, gpus: Sequence[Gpu], variables: Mapping[str, str]) -> GpuChoice:
    mask = read_mask(variables, gpus)
    if mask.nvml_indices is None or any(gpus[index].has_mig for index in mask.nvml_indices):
        raise CannotRunError("cannot choose among MIG instances: name one in CUDA_VISIBLE_DEVICES")
    if not mask.order_is_certain:
        raise CannotRunError("CUDA may number these different cards in its own way: set CUDA_DEVICE_ORDER=PCI_BUS_ID")
    visible = [(cuda_index, gpus[index]) for cuda_index, index in enumerate(mask.nvml_indices)]
    usable = [(at, gpu) for at, gpu in visible if not gpu.error and gpu.free_bytes is not None and not gpu.is_closed]
    usable.sort(key=lambda pair: -(pair[1].free_bytes or 0))
    if len(usable) < count:
        within = "" if mask.text is None else f" within CUDA_VISIBLE_DEVICES={mask.text}"
        wanted = wording.counted(count, "GPU")
        raise CannotRunError(f"cannot pick {wanted}: {len(usable) or 'none'} can be used{within}")
    indices, chosen = zip(*usable[:count], strict=True)
    names_uuids = (mask.text or "").startswith("GPU-")
    return GpuChoice(chosen, indices, ",".join((names_uuids and gpu.uuid) or str(gpu.nvml_index) for gpu in chosen))
