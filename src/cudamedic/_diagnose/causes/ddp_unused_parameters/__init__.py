from ..cause import Cause

CAUSE = Cause(
    "ddp-unused-parameters",
    "DDP waits for a gradient that never comes.",
    what_happens="The second step raises `Expected to have finished reduction in the prior iteration before "
    "starting a new one`.",
    why="DistributedDataParallel waits for a gradient for every trainable parameter. One took no part in the loss: "
    "a layer that is never called, a branch that this batch skipped, or an output that the loss ignores.",
    how_to_confirm="After one backward pass, list the trainable parameters whose `.grad` is None. "
    "`TORCH_DISTRIBUTED_DEBUG=DETAIL` names them too.",
    how_to_fix="Delete or freeze the unused layers before wrapping the model. If their use varies from step to "
    "step, pass `find_unused_parameters=True`, which costs a little time.",
)
