from ..cause import Cause

CAUSE = Cause(
    "batchnorm-single-sample",
    "BatchNorm in training sees one value per channel.",
    what_happens="Training raises `Expected more than 1 value per channel when training`, often at the end of an "
    "epoch.",
    why="BatchNorm takes a variance over the batch, and one value has none. The last batch holds a single sample, "
    "or DataParallel gave a GPU only one, or a prediction on one sample ran in training mode.",
    how_to_confirm="The size in the message starts with 1. Work out the dataset's length modulo the batch size.",
    how_to_fix="Pass `drop_last=True` to the training loader, and call `model.eval()` before predicting. If the "
    "batch size must be 1, use GroupNorm or freeze the BatchNorm layers.",
)
