from ..cause import Cause

CAUSE = Cause(
    "device-mismatch",
    "An operation gets a tensor or generator on the wrong device.",
    what_happens="An operator raises `Expected all tensors to be on the same device`, or says that the input type "
    "`torch.FloatTensor` and the weight type `torch.cuda.FloatTensor` should be the same.",
    why="An operator needs all its tensors on one device, apart from single numbers on the CPU. New tensors are "
    "made on the CPU, and `.cuda()` means the current GPU, whichever GPU the model is on.",
    how_to_confirm="Print `.device` of each tensor in the failing line.",
    how_to_fix="Make the tensor where it is needed, with `device=x.device`. For a tensor, `.to()` returns a copy: "
    "assign it. On a GPU other than 0, call `torch.cuda.set_device` first.",
)
