from ..cause import Cause

CAUSE = Cause(
    "invalid-device",
    "A GPU index that the process cannot see.",
    what_happens="A line that names a GPU raises `invalid device ordinal` or `Invalid device id`.",
    why="GPUs are numbered from 0, so four of them end at `cuda:3`. `CUDA_VISIBLE_DEVICES` renumbers those that it "
    "shows: with `CUDA_VISIBLE_DEVICES=2`, that card is `cuda:0` and there is no `cuda:2`. A launcher that starts "
    "more ranks than there are GPUs ends the same way.",
    how_to_confirm="Print `torch.cuda.device_count()` and `CUDA_VISIBLE_DEVICES` in the job.",
    how_to_fix="Choose the card either with the mask or with the index, not both. Start one rank for each visible "
    "GPU, and index by the local rank. Drivers and CUDA versions play no part.",
)
