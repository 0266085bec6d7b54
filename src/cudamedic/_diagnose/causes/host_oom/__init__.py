from ..cause import Cause

CAUSE = Cause(
    "host-oom",
    "The host's RAM runs out.",
    what_happens="The process prints `Killed` and ends with no traceback, a worker is `killed by signal: Killed`, "
    "or a rank exits with -9. Or torch raises `DefaultCPUAllocator: can't allocate memory`, or `WinError 1455` on "
    "Windows.",
    why="The machine's RAM ran out, or the share that Slurm or a container allows. The GPU plays no part. Each "
    "worker and each rank can end up with its own copy of the dataset or the checkpoint.",
    how_to_confirm="Look for `oom-kill` in `dmesg` or in Slurm's output. A SIGKILL alone does not prove it: a "
    "scheduler or a person can send one.",
    how_to_fix="Ask for more RAM, use fewer workers, read the data as it is needed, or load a checkpoint with "
    "`mmap=True`. On Windows, enlarge the paging file.",
)
