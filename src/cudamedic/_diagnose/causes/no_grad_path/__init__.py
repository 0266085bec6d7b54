from ..cause import Cause

CAUSE = Cause(
    "no-grad-path",
    "Backward is called on a tensor that has no graph.",
    what_happens="`backward` raises `element 0 of tensors does not require grad and does not have a grad_fn`.",
    why="Nothing links the loss to a trainable parameter. The forward pass ran under `no_grad`, every parameter is "
    "frozen, or `.detach()`, `.item()`, `argmax`, NumPy or `torch.tensor(...)` cut the link. Reentrant gradient "
    "checkpointing cuts it too, when its inputs need no gradient.",
    how_to_confirm="Print `.requires_grad` from the model's output to the loss, and find where it turns false.",
    how_to_fix="Remove the cut, or unfreeze what should train. With checkpointing, pass `use_reentrant=False`. "
    "Setting `loss.requires_grad = True` silences the error, and the model learns nothing.",
)
