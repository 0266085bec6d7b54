from ..cause import Cause

CAUSE = Cause(
    "oom-fragmentation",
    "Enough is reserved and unused, but no block is large enough.",
    what_happens="The job runs out of memory although the message shows much that is reserved and unused. Every "
    "out-of-memory message suggests this cause, but it is rare.",
    why="torch keeps freed memory in blocks, and a tensor needs one whole block. A job that nearly fills the card, "
    "with sizes that vary, can fail although its live tensors would fit.",
    how_to_confirm="In the error message, `reserved by PyTorch but unallocated` is larger than the request.",
    how_to_fix="Set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`, or leave a little more room.",
    sources=("https://github.com/pytorch/pytorch/issues/35901", "https://github.com/pytorch/pytorch/issues/152135"),
)
