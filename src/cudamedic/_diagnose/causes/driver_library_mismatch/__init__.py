from ..cause import Cause

CAUSE = Cause(
    "driver-library-mismatch",
    "The driver's kernel module and its libraries differ.",
    what_happens="`nvidia-smi` says `Failed to initialize NVML: Driver/library version mismatch`, and CUDA fails "
    "with error 803 or 804. It often worked yesterday.",
    why="The driver is a kernel module and a set of libraries, which must be of one version. An upgrade, often an "
    "automatic one, replaces the libraries while the old module stays loaded. A container image that carries its "
    "own `libcuda` does the same.",
    how_to_confirm="Compare `/proc/driver/nvidia/version` with the version in the file name of `libnvidia-ml.so`.",
    how_to_fix="Reboot. If it persists, remove the stale copy of the libraries. In a container, error 804 more "
    "often means that the host's driver is too old. Reinstalling torch does nothing.",
    sources=("https://github.com/NVIDIA/nvidia-docker/issues/1515",),
)
