from ..cause import Cause

CAUSE = Cause(
    "library-missing",
    "A CUDA library is absent.",
    what_happens="`import torch`, or the first use of a library, fails with `cannot open shared object file` for a "
    "name such as `libcudnn.so.9`, or with `WinError 126`.",
    why="On Linux torch's CUDA libraries are separate `nvidia-*` packages, which an install with `--no-deps`, some "
    "lock files or a later uninstall can leave out. A library can also be lost by "
    "`LD_LIBRARY_PATH=/a/lib64$LD_LIBRARY_PATH`, which lacks a colon and so fuses two entries.",
    how_to_confirm="`pip check` lists the absent packages. `cudamedic env` names the library, and finds fused entries.",
    how_to_fix="Reinstall torch with pip, with its dependencies. Pointing `LD_LIBRARY_PATH` at another toolkit "
    "brings the wrong versions. NCCL's remark about `libnccl-net.so` is harmless.",
)
