from ..cause import Cause

CAUSE = Cause(
    "shared-memory",
    "`/dev/shm` runs out.",
    what_happens="A DataLoader worker is `killed by signal: Bus error`, or torch or NCCL reports `No space left on "
    "device` while the disk has room.",
    why="Workers pass batches to the main process through `/dev/shm`, and NCCL uses it too. Docker gives a "
    "container 64 MiB of it by default, which a few batches of images fill.",
    how_to_confirm="`df -h /dev/shm` shows its size. The job runs with `num_workers=0`.",
    how_to_fix="Start the container with `--shm-size=8g`; in Kubernetes, mount an `emptyDir` with `medium: Memory` "
    "at `/dev/shm`. Otherwise use fewer workers.",
)
