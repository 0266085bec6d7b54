from ..cause import Cause

CAUSE = Cause(
    "driver-too-old",
    "The driver is too old for the wheel.",
    what_happens="torch says `The NVIDIA driver on your system is too old (found version 11040)`. It is often only "
    "a warning, after which the job runs on the CPU. The number is a CUDA version, here 11.4.",
    why="Each major version of CUDA needs a newer driver: 450.80.02 for CUDA 11, 525.60.13 for 12 and 580 for 13, "
    "on Linux. From torch 2.11 a plain `pip install torch` brings CUDA 13. A driver of the same major version is "
    "enough, so a wheel for 12.8 runs where `nvidia-smi` shows 12.2.",
    how_to_confirm="The major part of the CUDA version in `nvidia-smi` is below that of `torch.version.cuda`.",
    how_to_fix="Install a wheel for an older CUDA, which needs no root, or update the driver. `cudamedic env` names "
    "the wheel. Another toolkit does not help.",
    sources=(
        "https://docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html",
        "https://github.com/pytorch/pytorch/issues/4546",
    ),
)
