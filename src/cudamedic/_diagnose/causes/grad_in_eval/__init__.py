from ..cause import Cause

CAUSE = Cause(
    "grad-in-eval",
    "Evaluation runs with autograd on, and that costs real memory.",
    what_happens="Training fits, but validation or prediction runs out of memory, or takes as much as training does.",
    why="Unless told otherwise, autograd keeps every layer's activations for a backward pass that never comes. "
    "`model.eval()` changes only dropout and BatchNorm, and the old `volatile=True` does nothing now.",
    how_to_confirm="The output of the evaluation pass has a `grad_fn`.",
    how_to_fix="Run evaluation under `with torch.no_grad():` or `torch.inference_mode()`, as well as calling "
    "`model.eval()`.",
)
