from ..cause import Cause

CAUSE = Cause(
    "checkpoint-mismatch",
    "A checkpoint's keys or shapes do not fit the model.",
    what_happens="`load_state_dict` raises `Missing key(s)`, `Unexpected key(s)` or `size mismatch for`.",
    why="The model is not the one that was saved. It has another number of classes, or was saved inside "
    "DataParallel (`module.`) or `torch.compile` (`_orig_mod.`), or the weights are one entry of a larger "
    "dictionary.",
    how_to_confirm="Print the first few keys and shapes of the checkpoint and of `model.state_dict()`.",
    how_to_fix="Build the model as it was saved, or remove the wrapper's prefix from the keys that start with it. "
    "For a new number of classes, leave out the last layer's keys. `strict=False` alone can load nothing and say "
    "nothing.",
)
