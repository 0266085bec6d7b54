"""The operating system's side: containers, WSL, Slurm, the kernel modules, and the limits that starve data loaders."""

import contextlib
import dataclasses
import platform
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

import psutil

from ..._core.facts.machine import Driver, GpuProcess, Host
from ..._core.facts.machine_survey import ALLOCATOR_VARIABLES
from ..._core.hardware.host_memory import cgroup_pools
from ..launch.host_problems import address_space_bytes
from ..system import read_text, whole_machine

_VARIABLES = (
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_HOME", "CUDA_PATH", "CUDA_LAUNCH_BLOCKING"),
    *ALLOCATOR_VARIABLES,
    *("PYTORCH_NO_CUDA_MEMORY_CACHING", "TORCH_CUDA_ARCH_LIST", "LD_LIBRARY_PATH", "LD_PRELOAD"),
    *("NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES", "SLURM_JOB_ID", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"),
)
_CONTAINER_FILES = (".dockerenv", "run/.containerenv", ".singularity.d")
_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"


def read_host(variables: Mapping[str, str], root: Path = Path("/")) -> Host:
    memory = whole_machine()
    host = Host(
        platform.system(),
        platform.machine(),
        has_virtual_gpus="CUDAMEDIC_MACHINE" in variables,
        memory_limit_bytes=memory.total_bytes,
        memory_available_bytes=memory.available_bytes,
        variables={name: variables[name] for name in _VARIABLES if name in variables},
    )
    if host.system != "Linux":
        return host
    pools = [memory, *cgroup_pools(root)]
    module = re.search(r"\s([0-9]{3}\.[0-9.]+)\s", read_text(root / "proc/driver/nvidia/version"))
    shm_total_bytes, shm_free_bytes = _space(root / "dev/shm")
    open_file_limit, open_file_ceiling = (None if n < 0 else n for n in psutil.Process().rlimit(psutil.RLIMIT_NOFILE))
    return dataclasses.replace(
        host,
        is_wsl="microsoft" in read_text(root / "proc/sys/kernel/osrelease").lower(),
        is_container="KUBERNETES_SERVICE_HOST" in variables or any((root / name).exists() for name in _CONTAINER_FILES),
        has_slurm="SLURM_JOB_ID" in variables or shutil.which("sbatch", path=variables.get("PATH")) is not None,
        has_nvidia_card=_has_nvidia_card(root),
        has_nouveau=re.search(r"^nouveau ", read_text(root / "proc/modules"), re.MULTILINE) is not None,
        kernel_module_version=module[1] if module else None,
        has_uvm_node=(root / "dev/nvidia-uvm").exists(),
        has_nvidia_modprobe=shutil.which("nvidia-modprobe", path=variables.get("PATH")) is not None,
        memory_limit_bytes=min(pool.total_bytes for pool in pools),
        memory_available_bytes=min(pool.available_bytes for pool in pools),
        shm_total_bytes=shm_total_bytes,
        shm_free_bytes=shm_free_bytes,
        open_file_limit=open_file_limit,
        open_file_ceiling=open_file_ceiling,
        address_space_limit_bytes=address_space_bytes(),
    )


def with_holders_named(driver: Driver, host: Host) -> Driver:
    """Not in a container or WSL, where NVML's process ids may be another system's and would name the wrong process."""
    if host.is_container or host.is_wsl:
        return driver
    gpus = (dataclasses.replace(gpu, holders=gpu.holders and tuple(map(_named, gpu.holders))) for gpu in driver.gpus)
    return dataclasses.replace(driver, gpus=tuple(gpus))


def _named(holder: GpuProcess) -> GpuProcess:
    try:
        about = psutil.Process(holder.pid).as_dict(["name", "username"])
    except psutil.Error:
        return holder
    return dataclasses.replace(holder, name=about["name"], user=about["username"])


def _has_nvidia_card(root: Path) -> bool | None:
    devices = list(root.glob("sys/bus/pci/devices/*"))
    kinds = {(read_text(device / "vendor").strip(), read_text(device / "class")[:4]) for device in devices}
    return (_NVIDIA_VENDOR, _DISPLAY_CLASS) in kinds if devices else None


def _space(folder: Path) -> tuple[int | None, int | None]:
    with contextlib.suppress(OSError):
        usage = shutil.disk_usage(folder)
        if usage.total:  # a tmpfs with no limit has no size
            return usage.total, usage.free
    return None, None
