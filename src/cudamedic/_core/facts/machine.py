"""What was seen of a machine. None always means unknown. The field names are those of the JSON report."""

from dataclasses import dataclass, field
from typing import Literal

from ..hardware.releases import Version

ComputeMode = Literal["default", "exclusive", "prohibited"]


@dataclass(frozen=True)
class GpuProcess:
    pid: int
    used_bytes: int | None
    is_compute: bool = True  # and not only graphics
    name: str | None = None
    user: str | None = None


@dataclass(frozen=True)
class Gpu:
    nvml_index: int  # as nvidia-smi numbers it
    name: str | None = None
    uuid: str | None = None
    capability: Version | None = None
    total_bytes: int | None = None
    capacity_bytes: int | None = None  # the total, less the driver's reserve where that is known
    free_bytes: int | None = None
    compute_mode: ComputeMode | None = None
    has_mig: bool = False
    holders: tuple[GpuProcess, ...] | None = None
    error: str | None = None  # why NVML could not reach it

    @property
    def is_lost(self) -> bool:
        """One that is merely withheld, as by Slurm, gives `Insufficient Permissions`."""
        return self.error in ("GPU is lost", "Unknown Error", "GPU requires restart")

    @property
    def is_closed(self) -> bool:
        """Whether its compute mode keeps a new process out."""
        is_taken = any(holder.is_compute for holder in self.holders or ())
        return self.compute_mode == "prohibited" or (self.compute_mode == "exclusive" and is_taken)

    @property
    def held_bytes(self) -> int | None:
        if self.capacity_bytes is None or self.free_bytes is None:
            return None
        return max(0, self.capacity_bytes - self.free_bytes)


DriverState = Literal["working", "no library", "not loaded", "mismatch", "hung", "failed"]


@dataclass(frozen=True)
class Driver:
    state: DriverState
    error: str | None = None  # in NVML's words
    version: str | None = None
    cuda: Version | None = None  # the newest that it supports
    gpus: tuple[Gpu, ...] = ()


@dataclass(frozen=True)
class Mask:
    text: str | None  # CUDA_VISIBLE_DEVICES, or None if it is not set
    nvml_indices: tuple[int, ...] | None  # of `cuda:0`, `cuda:1` and so on
    flaw: str | None = None  # why an entry does not count
    order_is_certain: bool = True


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    summary: str = ""
    torch_requirement: str | None = None  # such as `==2.5.1`


@dataclass(frozen=True)
class Interpreter:
    executable: str
    version: str
    pip: str  # the command that installs into it
    has_torch: bool
    packages: tuple[Package, ...] = ()


@dataclass(frozen=True)
class Torch:
    version: str
    folder: str
    cuda: Version | None
    rocm: str | None = None
    architectures: tuple[str, ...] = ()
    cudnn: Version | None = None


@dataclass(frozen=True)
class Device:
    """A GPU as torch sees it."""

    cuda_index: int
    name: str
    capability: Version
    uuid: str | None = None


@dataclass(frozen=True)
class Step:
    name: str  # `import`, `start`, `kernel`, `matmul`, `convolution`, or a companion's name
    cuda_index: int | None
    outcome: Literal["passed", "raised", "crashed", "hung", "skipped"]
    message: str = ""


@dataclass(frozen=True)
class TorchCheck:
    torch: Torch | None = None
    devices: tuple[Device, ...] = ()
    steps: tuple[Step, ...] = ()
    loaded_libraries: tuple[str, ...] = ()  # NVIDIA's, on Linux
    allocator_failure: Step | None = None  # how it failed until the allocator's settings were taken away


@dataclass(frozen=True)
class Toolkit:
    home: str | None = None
    found_by: str | None = None  # `CUDA_HOME`, `CUDA_PATH`, `PATH` or `default`
    home_exists: bool = False
    nvcc: str | None = None  # the one that torch would use
    nvcc_version: Version | None = None
    shell_nvcc: str | None = None  # the one on PATH, if it is another
    gcc_version: Version | None = None
    newest_gcc: int | None = None
    project: str | None = None  # `apex` or `setup.py`, if the current folder builds a CUDA extension


@dataclass(frozen=True)
class LibraryFolder:
    path: str
    libraries: tuple[str, ...] = ()  # NVIDIA's, such as `libcudnn`
    fused: tuple[str, str] | None = None  # the two entries that it is, with no colon between them


@dataclass(frozen=True)
class Host:
    system: str  # `Linux`, `Windows` or `Darwin`
    processor: str
    is_wsl: bool = False
    is_container: bool = False
    has_slurm: bool = False
    has_virtual_gpus: bool = False
    has_nvidia_card: bool | None = None  # on the PCI bus
    has_nouveau: bool = False
    kernel_module_version: str | None = None
    has_uvm_node: bool | None = None
    has_nvidia_modprobe: bool = False
    memory_limit_bytes: int | None = None
    memory_available_bytes: int | None = None
    shm_total_bytes: int | None = None
    shm_free_bytes: int | None = None
    open_file_limit: int | None = None
    open_file_ceiling: int | None = None
    address_space_limit_bytes: int | None = None  # `ulimit -v`, or `ulimit -d` if that is lower
    variables: dict[str, str] = field(default_factory=dict)  # only those that bear on CUDA

    @property
    def has_windows_driver(self) -> bool:
        return self.system == "Windows" or self.is_wsl

    @property
    def is_arm(self) -> bool:
        return self.processor.lower() in ("aarch64", "arm64")
