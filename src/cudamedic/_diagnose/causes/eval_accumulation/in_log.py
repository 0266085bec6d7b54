import re

from ..shared.log_claim import LIKELY, PROVEN, Claim, Fix, Log, Message
from ..shared.log_memory import memory_claim


def rule(message: Message, log: Log) -> Claim | None:
    if message.shortage is None:
        return None
    headline = "the evaluation loop piles its outputs up on the GPU"
    if message.passes_through(r"nested_concat|torch_pad_and_concatenate"):
        shrink = Fix(
            "keep only what the metric needs, by giving this to `Trainer`",
            "preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1)",
        )
        offload = Fix("or move the outputs to the CPU after each batch", "eval_accumulation_steps=1")
        evidence = ["it fails where `Trainer` joins each batch's logits to all the earlier ones"]
        advice = ["a smaller evaluation batch: the pile is as large in the end"]
        return memory_claim(message, log, headline, [shrink, offload], PROVEN - 5, evidence, advice)
    last = message.frames[-1].place if message.frames else None
    is_joining = last and last.function != "forward" and re.search(r"torch\.(cat|stack|vstack)\(", last.source)
    is_evaluating = message.passes_through(r"(?i)eval|valid|test|predict|all_\w+")
    if is_joining and is_evaluating and not message.passes_through("^forward "):
        text = "reduce each batch's output, and move it to the CPU, before keeping it"
        fixes = [Fix(text, "outputs.append(logits.argmax(-1).cpu())")]
        evidence = ["it fails in joining tensors, outside the model"]
        return memory_claim(message, log, headline, fixes, LIKELY + 10, evidence)
    return None
