from ...._core.sizes import GIB, format_size
from ..shared.log_claim import LIKELY, PROVEN, STRONG, Claim, Fix, Log, Message, card_bytes
from ..shared.log_memory import memory_claim

_FIXES = (
    Fix(
        "shrink the input at the failing line: resize or tile an image, cut a sequence, or feed the data in batches",
        changes_results=True,
    ),
    Fix(
        "print the shapes there: (N, 1) with (N,) broadcasts to N x N, and attention grows as the square of the length"
    ),
)


def rule(message: Message, log: Log) -> Claim | None:
    if message.shortage is None:
        return None
    request = message.shortage.request_bytes
    if message.says("more than 1EB") or (request is None and message.find(r"allocate \d{7,}\.\d+ GiB")):
        fix = Fix(
            "look for an earlier error, or for ranks that disagree on a collective; "
            "otherwise print the sizes at this line"
        )
        evidence = ["a size like this is garbage, not a real tensor"]
        headline = "the job asks for an absurd amount of memory"
        return Claim(headline, [fix], evidence, STRONG, follows={"collective-timeout"})
    capacity = card_bytes(message, log)
    if request is None or request <= (capacity or 80 * GIB):
        return None
    limit = f"the whole card's {format_size(capacity)}" if capacity else "most cards have"
    advice = ["freeing memory, `empty_cache()` or allocator settings: not even an empty card holds this tensor"]
    headline = f"one tensor of {format_size(request)} is larger than {limit}"
    return memory_claim(message, log, headline, _FIXES, PROVEN if capacity else LIKELY + 10, wrong_advice=advice)
