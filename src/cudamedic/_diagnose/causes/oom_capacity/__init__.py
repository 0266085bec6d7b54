from ..cause import Cause

CAUSE = Cause(
    "oom-capacity",
    "The job's own live tensors need more than the card has.",
    what_happens="The job raises `CUDA out of memory`, and the message shows that torch has allocated nearly the "
    "whole card. The request in it is only the last straw: the job may need many times more.",
    why="The weights, gradients, optimizer state and activations that are alive at one moment exceed the card. "
    "Unfreezing a model makes it keep the activations of every layer, so a job can fit while frozen and fail later.",
    how_to_confirm="`cudamedic rehearse --gpu CARD` follows the job past the error, and says how much it needs in all.",
    how_to_fix="Shrink the largest part. Activations follow the batch size, the sequence length and the image size. "
    "Weights, gradients and optimizer state follow the model alone, and no smaller batch helps with them. Neither "
    "does more host RAM, nor `empty_cache()`.",
)
