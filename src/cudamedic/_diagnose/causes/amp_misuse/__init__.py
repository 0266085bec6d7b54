from ..cause import Cause

CAUSE = Cause(
    "amp-misuse",
    "Mixed precision is set up wrongly: fp16 gradients are unscaled, or BCELoss runs under autocast.",
    what_happens="Training with mixed precision raises `Attempting to unscale FP16 gradients`, says that BCELoss is "
    "`unsafe to autocast`, or finds no unscaling kernel for `BFloat16`.",
    why="Autocast expects float32 weights, and chooses each operator's precision itself. A model that was loaded in "
    "float16 has float16 gradients, which the scaler refuses. BCELoss's gradient can overflow float16.",
    how_to_confirm="Print `.dtype` of the parameters that require a gradient.",
    how_to_fix="Keep the trainable parameters in float32; frozen ones may stay in float16. Use no `GradScaler` with "
    "bfloat16. Replace a sigmoid and BCELoss by `BCEWithLogitsLoss`.",
)
