from ..cause import Cause

CAUSE = Cause(
    "illegal-memory-access",
    "A kernel used a bad address.",
    what_happens="A call raises `an illegal memory access was encountered` or `misaligned address`, and every later "
    "CUDA call fails too. The line in the traceback is seldom the faulty one.",
    why="An earlier kernel read or wrote outside its memory. The usual ones are an extension's, given a bad index, "
    "a tensor on another device or one that is not contiguous; or a kernel whose 32-bit index overflowed on a huge "
    "tensor.",
    how_to_confirm="Run with `CUDA_LAUNCH_BLOCKING=1` to get the true line, or under `compute-sanitizer`. If it "
    "happens only on GPUs other than 0, see `stray-context`.",
    how_to_fix="Check that kernel's inputs: their device, range, layout and size. Call `torch.cuda.set_device` "
    "first, and rebuild extensions against this torch. Restart the process before trying again.",
    sources=("https://github.com/NVIDIA/apex/issues/319",),
)
