from ..cause import Cause

CAUSE = Cause(
    "cuda-in-fork",
    "CUDA is used in a forked worker.",
    what_happens="A DataLoader worker, or another child process, raises `Cannot re-initialize CUDA in forked "
    "subprocess`. Old versions say `initialization error`.",
    why="A process that is forked after CUDA has started cannot use it. The dataset or its `collate_fn` holds or "
    "makes GPU tensors, and so uses CUDA in the worker.",
    how_to_confirm="The job runs with `num_workers=0`.",
    how_to_fix="Keep the dataset on the CPU, and move each batch in the training loop. If a child really needs the "
    "GPU, use the `spawn` start method; each child then pays for a CUDA context.",
)
