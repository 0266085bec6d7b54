import re
from typing import NamedTuple

from ...._core import wording
from ...._core.facts.run import Run
from ...._core.findings import Finding, Fix
from . import CAUSE


class _Misuse(NamedTuple):
    message: str
    headline: str
    set_up_by: str  # what the user's line that is to blame looks like
    fixes: tuple[Fix, ...]


_MISUSES = (
    _Misuse(
        "Attempting to unscale FP16 gradients",
        "the trained weights are float16, and GradScaler needs them in float32",
        r"\.half\(\)|(dtype *= *|\.to\([^)]*)(torch\.|[\"'])(float16|half)(?!.*autocast)",
        (
            Fix("leave the model in float32: autocast makes the 16-bit copies that it needs"),
            Fix(
                "or, with a frozen 16-bit base as in LoRA, cast only what is trained",
                "for p in model.parameters(): p.data = p.data.float() if p.requires_grad else p.data",
            ),
        ),
    ),
    _Misuse(
        "unscale_cuda\" not implemented for 'BFloat16'",
        "GradScaler is used on bfloat16 weights",
        r"GradScaler\(|fp16 *= *True",
        (Fix("bfloat16 has float32's range, so drop the scaler; in a trainer, ask for bf16 instead of fp16"),),
    ),
    _Misuse(
        "unsafe to autocast",
        "binary cross-entropy on probabilities cannot run under autocast",
        r"BCELoss\(|[sS]igmoid\(",
        (Fix("take the sigmoid out of the model, and use the loss that includes it", "nn.BCEWithLogitsLoss()"),),
    ),
    _Misuse(
        r"unscale_\(\) (has already been called|is being called after step)|step\(\) has already been called since",
        "GradScaler's calls are out of order",
        r"\.unscale_\(",
        (Fix("for each optimizer's step call `unscale_` at most once, then `scaler.step`, then `scaler.update`"),),
    ),
    _Misuse(
        "No inf checks were recorded",
        "GradScaler is asked to step, but the optimizer's weights have no gradients",
        r"optim\.\w+\(",
        (Fix("call `scaler.step` after `backward`, on an optimizer that holds the weights of the model as it now is"),),
    ),
    _Misuse(
        "_scale is None",
        "GradScaler is asked to step, but no loss was scaled",
        r"\.backward\(",
        (Fix("scale the loss for the backward pass", "scaler.scale(loss).backward()"),),
    ),
    _Misuse(
        r"does not support bfloat16|doesn't support bf16|[Bb]f(loat)?16.* (is )?(only supported|requires)",
        "this card has no bfloat16",
        r"bf16|bfloat16",
        (Fix("use float16 with GradScaler on cards older than Ampere", "fp16=True", True),),
    ),
    _Misuse(
        r"cannot be converted to type (at|c10)::(Half|BFloat16) without overflow",
        "a constant is too large for a 16-bit tensor",
        r"-?1e\+?\d+\b",
        (Fix("take the constant from the tensor's own type", "torch.finfo(scores.dtype).min"),),
    ),
)


def rule(run: Run) -> Finding | None:
    failure = run.failure
    misuse = next((misuse for misuse in _MISUSES if failure and re.search(misuse.message, failure.message)), None)
    if failure is None or misuse is None:
        return None
    files = [place.file for place in reversed(failure.context.stack)]
    origin = wording.first_line(files, f"^(?!.*autocast).*({misuse.set_up_by})")
    evidence = (*wording.circumstances(failure.context), wording.message(failure))
    return Finding(CAUSE.id, misuse.headline, failure.place, origin, evidence, misuse.fixes)
