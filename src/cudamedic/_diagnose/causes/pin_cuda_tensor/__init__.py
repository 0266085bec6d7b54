from ..cause import Cause

CAUSE = Cause(
    "pin-cuda-tensor",
    "A GPU tensor is pinned.",
    what_happens="A DataLoader raises `cannot pin 'torch.cuda.FloatTensor' only dense CPU tensors can be pinned`.",
    why="Pinning prepares host memory for a quick copy to the GPU, and this batch is on the GPU already. The "
    "dataset put it there, or the default device is CUDA.",
    how_to_confirm="Print `.device` of one item of the dataset.",
    how_to_fix="Keep the dataset on the CPU and move each batch in the loop. If the data is meant to live on the "
    "GPU, pass `pin_memory=False`.",
)
