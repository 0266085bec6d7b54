from ..cause import Cause

CAUSE = Cause(
    "driver-missing",
    "There is no NVIDIA driver.",
    what_happens="torch raises `Found no NVIDIA driver on your system`, and `nvidia-smi` is absent or cannot reach "
    "the driver.",
    why="A torch wheel brings the CUDA runtime, but not the driver. Either none is installed, or its module did not "
    "load after a kernel update, or the process is somewhere that has no GPU: a container started without one, a "
    "`docker build`, a cluster's login node or a notebook's CPU runtime.",
    how_to_confirm="Run `nvidia-smi` where the job runs, and then on the host.",
    how_to_fix="Start the container with `--gpus all`, ask the scheduler for a GPU, or install NVIDIA's driver on "
    "the host and reboot. Under WSL, install it in Windows only. Never install a driver inside an image.",
)
