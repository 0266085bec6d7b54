"""All the facts of one machine, and the questions that several rules ask of them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..hardware.releases import Version
from ..sizes import GIB
from .machine import Driver, Gpu, Host, Interpreter, LibraryFolder, Mask, Package, Step, Toolkit, TorchCheck

COMPUTATIONS = ("kernel", "matmul", "convolution")
TORCH_STEPS = ("import", "start", *COMPUTATIONS)
ALLOCATOR_VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
# Packages that are compiled against one torch, each with the modules that hold or load its binary.
COMPANIONS = {
    "torchvision": ["torchvision"],
    "torchaudio": ["torchaudio"],
    "apex": ["amp_C", "fused_layer_norm_cuda"],
    "flash-attn": ["flash_attn_2_cuda", "flash_attn_cuda"],
    "torch-scatter": ["torch_scatter"],
    "torch-sparse": ["torch_sparse"],
}
# On a card with less than this free, the trial's own context could take the last memory from the job that is there.
SAFE_FREE_BYTES = GIB


def first_failure(trial: TorchCheck) -> Step | None:
    """Of torch's own, and not a companion's."""
    return next((step for step in trial.steps if step.name in TORCH_STEPS and has_failed(step)), None)


def has_failed(step: Step) -> bool:
    return step.outcome not in ("passed", "skipped")


def is_impostor(package: Package) -> bool:
    """PyPI's `apex` is a toolkit for the Pyramid web framework. NVIDIA's is not on PyPI."""
    return package.name == "apex" and ("pyramid" in package.summary.lower() or package.version.startswith("0.9."))


def is_too_full_to_try(gpu: Gpu) -> bool:
    return gpu.free_bytes is not None and gpu.free_bytes < min(SAFE_FREE_BYTES, gpu.held_bytes or 0)


@dataclass(frozen=True)
class Survey:
    host: Host
    driver: Driver
    mask: Mask
    python: Interpreter
    trial: TorchCheck
    toolkit: Toolkit
    library_path: tuple[LibraryFolder, ...]

    def visible(self) -> Iterator[tuple[int, Gpu]]:
        """Each GPU that CUDA shows, after its index there."""
        return enumerate(self.driver.gpus[index] for index in self.mask.nvml_indices or ())

    @property
    def capabilities(self) -> dict[int, Version]:
        """By CUDA index. torch's own word comes before NVML's."""
        return {device.cuda_index: device.capability for device in self.trial.devices} or {
            cuda_index: gpu.capability for cuda_index, gpu in self.visible() if gpu.capability
        }

    @property
    def runtime(self) -> Version | None:
        """The CUDA version that torch brings with it."""
        return self.trial.torch.cuda if self.trial.torch else None

    @property
    def is_for_other_gpus(self) -> bool:
        """Whether CUDA plays no part here: a Mac, or AMD's torch with no NVIDIA GPU."""
        is_rocm = self.trial.torch is not None and self.trial.torch.rocm is not None
        return self.host.system == "Darwin" or (is_rocm and not self.driver.gpus)

    @property
    def proven_gpus(self) -> list[int]:
        """The CUDA indices on which every computation came out right."""
        return [device.cuda_index for device in self.trial.devices if self.passed(COMPUTATIONS[-1], device.cuda_index)]

    def passed(self, name: str, cuda_index: int | None = None) -> bool:
        return Step(name, cuda_index, "passed") in self.trial.steps

    def failures(self, pattern: str = "", during: tuple[str, ...] = TORCH_STEPS) -> list[Step]:
        return [
            step
            for step in self.trial.steps
            if step.name in during and has_failed(step) and re.search(pattern, step.message)
        ]

    def package(self, name: str) -> Package | None:
        return next((package for package in self.python.packages if package.name == name), None)

    def loaded(self, pattern: str) -> list[str]:
        return [file for file in self.trial.loaded_libraries if re.search(pattern, file)]
