from ..cause import Cause

CAUSE = Cause(
    "device-busy",
    "A GPU is in exclusive mode, and taken.",
    what_happens="The first use of a GPU raises `CUDA-capable device(s) is/are busy or unavailable`, error 46.",
    why="In exclusive mode a GPU accepts one process at a time, and in prohibited mode none. The other process can "
    "be your own: a second rank, or a notebook. The error is also seen on a full card, and on virtual machines' "
    "GPUs.",
    how_to_confirm="`nvidia-smi` shows `E. Process` or `Prohibited` under `Compute M.`, and lists the process that "
    "has the card.",
    how_to_fix="Use another GPU or wait, and give each process a GPU of its own. On your own machine, `sudo "
    "nvidia-smi -c DEFAULT` lets processes share. Do not end a process that is not yours.",
    sources=("https://github.com/pytorch/pytorch/issues/58824",),
)
