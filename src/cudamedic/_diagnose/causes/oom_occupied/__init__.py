from ..cause import Cause

CAUSE = Cause(
    "oom-occupied",
    "It would fit, but other processes hold the card.",
    what_happens="The job runs out of memory although the message shows that torch has allocated little. On a full "
    "card it fails at its first use of CUDA, with no figures.",
    why="Someone else's job, or a forgotten notebook of your own, holds the memory. `nn.DataParallel` uses every "
    "visible GPU unless told otherwise, so one full card stops it.",
    how_to_confirm="`cudamedic env` or `nvidia-smi` shows what is held on each GPU. Pass those figures to "
    "`cudamedic rehearse --busy`.",
    how_to_fix="Choose free GPUs with `CUDA_VISIBLE_DEVICES`, for one command at a time; they are renumbered from "
    "`cuda:0`. Otherwise wait. Do not end a process that is not yours.",
)
