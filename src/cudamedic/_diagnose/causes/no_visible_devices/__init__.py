from ..cause import Cause

CAUSE = Cause(
    "no-visible-devices",
    "The GPUs are masked.",
    what_happens="torch raises `No CUDA GPUs are available` or `no CUDA-capable device is detected`, although "
    "`nvidia-smi` lists a GPU.",
    why="`CUDA_VISIBLE_DEVICES` hides the GPUs that it does not name, and `nvidia-smi` ignores it. A script from "
    "another machine often sets it to a card that is not here. An empty value, `all`, `cuda:0` and a repeated "
    "number each hide every GPU. A Slurm job that asked for no GPU gets none.",
    how_to_confirm="Print the variable just before the failing line, and search the project for its name.",
    how_to_fix="Remove the assignment, or name GPUs that exist, counting from 0. Under Slurm, ask for a GPU and "
    "leave the variable alone. Reinstalling does nothing.",
)
