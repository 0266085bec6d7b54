from ..cause import Cause

CAUSE = Cause(
    "unregistered-tensor",
    "A module holds a tensor or sub-module as a plain attribute or list, so `.to()` and DataParallel leave it behind.",
    what_happens="`forward` fails with a device mismatch although the model was moved to the GPU, or fails only on "
    "DataParallel's second replica.",
    why="A module moves only what is registered with it. A tensor assigned to `self.x`, or a layer in a Python "
    "list, stays where it was made. Such a layer is also neither trained nor saved.",
    how_to_confirm="The tensor is missing from `model.named_parameters()` and `model.named_buffers()`.",
    how_to_fix="Use `register_buffer` for a constant, `nn.Parameter` for a trained tensor and `nn.ModuleList` for "
    "layers. Calling `.cuda()` on it works on one GPU and fails again under DataParallel.",
    sources=("https://github.com/pytorch/pytorch/issues/29807",),
)
