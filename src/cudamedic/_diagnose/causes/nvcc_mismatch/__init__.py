from ..cause import Cause

CAUSE = Cause(
    "nvcc-mismatch",
    "The CUDA compiler does not match torch.",
    what_happens="Building an extension stops with `The detected CUDA version mismatches the version that was used "
    "to compile PyTorch`, with `unsupported GNU version`, or because `bin/bin/nvcc` is not found. torch itself "
    "works.",
    why="An extension is compiled by the toolkit under `CUDA_HOME`, and runs with the CUDA in torch's wheel. torch "
    "demands the same major version, and apex the same minor one too. `CUDA_HOME` must be the toolkit's root, not "
    "its `bin` folder, and each nvcc accepts gcc only up to some version.",
    how_to_confirm="Compare `$CUDA_HOME/bin/nvcc --version` with `torch.version.cuda`. The version in `nvidia-smi` "
    "is neither of these.",
    how_to_fix="Install the toolkit that matches torch and point `CUDA_HOME` at it, or install the same torch's "
    "build for your toolkit. Do not go back to an old torch to suit a compiler. For mixed precision, `torch.amp` "
    "needs no apex.",
    sources=(
        "https://github.com/pytorch/pytorch/blob/main/torch/utils/cpp_extension.py",
        "https://github.com/NVIDIA/apex",
    ),
)
