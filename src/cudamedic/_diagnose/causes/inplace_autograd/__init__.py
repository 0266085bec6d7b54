from ..cause import Cause

CAUSE = Cause(
    "inplace-autograd",
    "Backward meets a tensor that was changed in place.",
    what_happens="`backward` raises `one of the variables needed for gradient computation has been modified by an "
    "inplace operation`.",
    why="An operator saved a tensor for its gradient, and something overwrote it: `+=`, an assignment to a slice, "
    "`inplace=True`, or an `optimizer.step()` between a forward pass and its backward pass, as is common in GANs.",
    how_to_confirm="Read the tensor's shape in the message: a weight's shape points at the optimizer, and `output 0 "
    "of ReluBackward0` at the line after that ReLU. `torch.autograd.set_detect_anomaly(True)` shows the forward "
    "line.",
    how_to_fix="Write `x = x + y` for `x += y`, or clone before assigning. For weights, finish every backward pass "
    "before the step, or run the forward pass again after it. An older torch only drops the check, and computes "
    "wrong gradients.",
)
