import re

from ..shared.log_claim import LIKELY, STRONG, Claim, Fix, Log, Message
from ..shared.log_memory import budget, memory_claim

_EVALUATION = r"(?i)^(\w*_)?(eval\w*|valid\w*|val|test\w*|predict\w*|infer\w*)(_\w*)? "
_NO_GRAD = r"decorate_(context|no_grad|autocast_off)|no_grad|inference_mode"
_FIX = Fix("run the evaluation without autograd", "with torch.no_grad():")
_ADVICE = ("`model.eval()` alone, or `.data` on the output: neither stops the graph from being kept",)


def rule(message: Message, log: Log) -> Claim | None:
    if message.shortage is None or message.passes_through(r"backward|^step |^_apply |" + _NO_GRAD):
        return None
    card = budget(message)
    if card and card.is_crowded:
        return None
    headline = "evaluation seems to run with autograd on, and so keeps every activation"
    if volatile := log.saying("volatile was removed and now has no effect"):
        evidence = [f"the code relies on `volatile=True`, which has done nothing since torch 0.4 ({volatile.spot})"]
        return memory_claim(message, log, headline, [_FIX], STRONG, evidence, _ADVICE)
    # A library's own evaluation loop turns autograd off.
    names = [frame.place.function for frame in message.frames if frame.is_users]
    function = next((name for name in names if re.match(_EVALUATION, f"{name} ")), None)
    is_in_library = message.is_within("lightning", "transformers/trainer", "mmengine", "ignite")
    if function is None or is_in_library or not message.passes_through(r"^forward |^__call__ |^_call_impl "):
        return None
    has_trained = log.has_trained or any(re.search("train|fit", name) for name in names[: names.index(function)])
    evidence = [
        f"it fails in `{function}`{', although training fitted' if has_trained else ''}; "
        "check that it uses `torch.no_grad()`, which a log cannot show"
    ]
    return memory_claim(message, log, headline, [_FIX], LIKELY + 5 if has_trained else 45, evidence, _ADVICE)
