from ..cause import Cause

CAUSE = Cause(
    "arch-unsupported",
    "The wheel has no kernels for this card.",
    what_happens="`torch.cuda.is_available()` is true, but the first kernel fails with `no kernel image is "
    "available`, or with a cuDNN error. A warning about the card's capability often comes first.",
    why="Each wheel is compiled for a range of GPUs. A card can be too new for it, or too old: CUDA 13 builds start "
    "at Turing, so they leave out the V100 and the GTX 10 series. A binary for capability X.y also runs on X.z "
    "when z is larger, so the card need not be listed exactly.",
    how_to_confirm="Compare `torch.cuda.get_device_capability()` with `torch.cuda.get_arch_list()`.",
    how_to_fix="Install a wheel for another CUDA version: 12.6 for cards older than Turing, 12.8 or later for "
    "Blackwell. `cudamedic env` prints the command. Turning cuDNN off only makes the job slow.",
    sources=("https://github.com/pytorch/pytorch/issues/175253",),
)
