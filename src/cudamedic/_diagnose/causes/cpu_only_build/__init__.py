from ..cause import Cause

CAUSE = Cause(
    "cpu-only-build",
    "This torch was built without CUDA.",
    what_happens="Moving anything to the GPU raises `Torch not compiled with CUDA enabled`, and "
    "`torch.cuda.is_available()` is false. Code that falls back to the CPU only runs slowly, or fails on half "
    "precision.",
    why="torch comes in separate builds for the CPU and for each CUDA version. On Windows a plain `pip install "
    "torch` gives the CPU build, and another package can pull it in over a CUDA one. macOS has no CUDA at all.",
    how_to_confirm="`torch.version.cuda` is None, and the version often ends in `+cpu`.",
    how_to_fix="Reinstall torch and torchvision from the index for a CUDA build; `cudamedic env` prints the command "
    "that suits your driver and card. Installing the CUDA toolkit does not help.",
)
