from ..cause import Cause

CAUSE = Cause(
    "stray-context",
    "The job touches a GPU that it did not mean to use.",
    what_happens="A job on `cuda:2` runs out of memory although that card is empty, or every rank takes a share of "
    "GPU 0.",
    why='`.cuda()`, `"cuda"` and `torch.cuda.FloatTensor` mean the current GPU, which is 0 until it is set, and '
    "`torch.load` restores tensors to the GPU that they came from. So the job also opens GPU 0, which costs "
    "hundreds of MiB and fails if that card is full.",
    how_to_confirm="`nvidia-smi` lists the job's process under two GPUs.",
    how_to_fix="Call `torch.cuda.set_device` first, and pass `map_location` to `torch.load`. Or show the job only "
    "its own GPU with `CUDA_VISIBLE_DEVICES`, and call that one `cuda:0`. Ending the process on GPU 0 only hides "
    "the fault.",
    sources=("https://github.com/NVIDIA/apex/issues/319",),
)
