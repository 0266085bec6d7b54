from ...._core import wording
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from . import CAUSE


def rule(run: Run) -> Finding | None:
    failure = run.failure
    if failure is None or "Expected more than 1 value per channel when training" not in failure.message:
        return None
    context, loader = failure.context, failure.loader
    layer = f"`{context.module.name}`" if context.module else "BatchNorm"
    evidence = [*wording.circumstances(context), wording.message(failure)]
    evaluate = Fix("if this is prediction or a shape check, put the model in evaluation mode first", "model.eval()")
    fixes: tuple[Fix, ...] = (evaluate, Fix("to train on one sample at a time, use GroupNorm or LayerNorm", None, True))
    origin = None
    if loader and loader.samples and loader.batch_size and context.is_in_loaders_loop:
        origin, left = loader.place, loader.samples % loader.batch_size
        if loader.batch_size == 1:
            evidence.insert(0, "the DataLoader's batch size is 1")
            fixes = (Fix("use batches of 2 or more; `drop_last` cannot help", None, True), *fixes)
        elif left == 1 or (context.is_replica and left):
            shared = ", which DataParallel splits further" if context.is_replica else ""
            evidence.insert(0, f"{loader.samples:,} samples in batches of {loader.batch_size} leave {left}{shared}")
            fixes = (Fix("when training, drop the last short batch", "drop_last=True", True), evaluate)
        if not context.has_grad_enabled:
            fixes = (evaluate,)
    headline = f"{layer} is in training mode and gets a single sample, which has no variance"
    return Finding(CAUSE.id, headline, context.place, origin, tuple(evidence), fixes)
