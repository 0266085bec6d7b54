from ..cause import Cause

CAUSE = Cause(
    "open-file-limit",
    "File descriptors run out.",
    what_happens="A DataLoader fails with `received 0 items of ancdata` or `Too many open files`, usually well into "
    "an epoch.",
    why="Each tensor that comes from a worker holds a file descriptor for as long as it lives. Keeping batches, or "
    "even just their labels, in a list uses up the process's limit, which is often 1,024.",
    how_to_confirm="`ls /proc/PID/fd | wc -l` rises with each batch, towards `ulimit -n`.",
    how_to_fix="Keep `.clone()` of what you store. Otherwise raise `ulimit -n`, or call "
    '`torch.multiprocessing.set_sharing_strategy("file_system")`.',
    sources=("https://github.com/pytorch/pytorch/issues/11201", "https://github.com/pytorch/pytorch/issues/41465"),
)
