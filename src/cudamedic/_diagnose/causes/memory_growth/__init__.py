from ..cause import Cause

CAUSE = Cause(
    "memory-growth",
    "Live memory grows step by step without bound, usually a tensor kept with its graph.",
    what_happens="The job runs for many steps and then runs out of memory, at an innocent line. A smaller batch "
    "only delays it.",
    why="Each step leaves something behind on the GPU: a loss or an output in a list, or a running total that still "
    "has its graph.",
    how_to_confirm="Print `torch.cuda.memory_allocated()` after each step. It should stay level.",
    how_to_fix="Use `.item()` or `.detach().cpu()` on whatever outlives the step.",
    sources=("https://github.com/pytorch/pytorch/issues/1840",),
)
