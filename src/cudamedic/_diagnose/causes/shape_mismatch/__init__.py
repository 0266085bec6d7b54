from ..cause import Cause

CAUSE = Cause(
    "shape-mismatch",
    "The sizes of an operation's tensors do not agree.",
    what_happens="An operator raises `mat1 and mat2 shapes cannot be multiplied`, `expected input to have 3 "
    "channels`, or `The size of tensor a must match`. Old versions on a GPU may give only "
    "`CUBLAS_STATUS_INVALID_VALUE`.",
    why="A layer was built for another input. The image size changed what is flattened before a linear layer, an "
    "image is grey or has an alpha channel, the dimensions are in another order, or the code assumes a full last "
    "batch.",
    how_to_confirm="Print `.shape` of each tensor in the failing line, beside the layer's weight. The CPU gives the "
    "clearer message.",
    how_to_fix="Make the layer suit the data, or the data the layer: set `in_features` to the flattened size, "
    'convert images with `.convert("RGB")`, and take the batch size from `x.shape[0]`. Do not reshape only to make '
    "the numbers agree: that mixes samples.",
)
