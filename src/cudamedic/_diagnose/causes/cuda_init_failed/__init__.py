from ..cause import Cause

CAUSE = Cause(
    "cuda-init-failed",
    "CUDA will not start.",
    what_happens="The first use of CUDA raises `CUDA unknown error`, `system not yet initialized` or `CUDA driver "
    "initialization failed`, or hangs. `nvidia-smi` may work.",
    why="CUDA needs the `nvidia_uvm` kernel module, which `nvidia-smi` does not; it can be missing, or upset by a "
    "suspend. Machines with NVSwitch also need Fabric Manager (error 802). A malformed `PYTORCH_CUDA_ALLOC_CONF` "
    "stops torch too. The message's hint about `CUDA_VISIBLE_DEVICES` is usually beside the point.",
    how_to_confirm="`cudamedic env` tries CUDA in a fresh process. Look for `/dev/nvidia-uvm`, and for `NVRM` lines "
    "in `dmesg`.",
    how_to_fix="If the node is missing, run `sudo nvidia-modprobe -c 0 -u`. After a suspend, reload `nvidia_uvm` or "
    "reboot. For error 802, start `nvidia-fabricmanager`. Editing `PATH`, `CUDA_HOME` or `LD_LIBRARY_PATH` does "
    "not reach the driver.",
    sources=(
        "https://github.com/pytorch/pytorch/issues/88639",
        "https://github.com/pytorch/pytorch/issues/49081",
        "https://github.com/gpustack/gpustack/issues/1254",
    ),
)
