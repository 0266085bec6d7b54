from ..cause import Cause

CAUSE = Cause(
    "duplicate-gpu",
    "Two ranks share a GPU.",
    what_happens="The first collective fails with `ncclInvalidUsage` and `Duplicate GPU detected`. The device "
    "number in that message is a bus address, not an index.",
    why="NCCL needs one GPU for each rank. The script puts every rank on `cuda:0` or on another fixed device, or "
    "more ranks were started than there are GPUs.",
    how_to_confirm="Print `LOCAL_RANK` and `torch.cuda.current_device()` in each rank.",
    how_to_fix='Call `torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))` before anything else uses CUDA, and '
    "remove fixed device numbers. Start no more ranks on a node than it has visible GPUs.",
)
