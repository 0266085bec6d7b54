from ..cause import Cause

CAUSE = Cause(
    "dtype-mismatch",
    "The types of an operation's tensors do not agree.",
    what_happens="An operator raises `expected scalar type Float but found Double`, `mat1 and mat2 must have the "
    "same dtype`, or `not implemented for 'Int'`.",
    why="Layers take input of their weights' type, usually float32, and class labels must be int64. NumPy and "
    "pandas make float64, and `torch.from_numpy` keeps it.",
    how_to_confirm="Print `.dtype` of the input, the target and the layer's weight.",
    how_to_fix="Cast each tensor once, where it is made: `inputs = inputs.float()`, `targets = targets.float()` for "
    "regression, `.long()` for classes. Never write `targets = inputs.float()`: the error goes, and the model "
    "learns to copy its input.",
)
