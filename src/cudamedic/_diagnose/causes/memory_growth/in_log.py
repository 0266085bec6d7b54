import itertools
import re

from ...._core.facts.log import Log, Message, Trend
from ...._core.wording import counted
from ..shared.log_claim import LIKELY, STRONG, Claim, Fix
from ..shared.log_memory import memory_claim

_MIN_READINGS = 4
_COMPARED_READINGS = 6
_KEEPS_LOSS = r"(total|running|epoch|sum|avg|train)\w* \+= \w*loss$|\.append\(\w*loss\)"
_FIXES = (
    Fix(
        "whatever is summed or logged across steps must be a plain number, or it keeps its whole graph",
        "total += loss.item()",
    ),
    Fix(
        "detach any tensor that is kept in a list or carried to the next step", "history.append(output.detach().cpu())"
    ),
)


def rule(message: Message, log: Log) -> Claim | None:
    if message.shortage is None:
        return None
    trend = next(filter(_grows, log.memory_trends), None)
    if trend is None:
        own = [frame for frame in message.frames if frame.is_users]
        shown = (line for frame in own for line in (frame.place.source, *frame.nearby.splitlines()))
        referrer = next((line for line in shown if re.search(_KEEPS_LOSS, line)), None)
        if referrer is None:
            return None
        evidence = [f"`{referrer}` keeps the loss itself, and with it each step's graph"]
        return memory_claim(message, log, "GPU memory may grow with each step", _FIXES, LIKELY + 4, evidence)
    course = f"`{trend.label}` rises from {trend.values[0]:g} to {trend.values[-1]:g}"
    headline = "GPU memory grows step by step until the card is full"
    evidence = [f"{course} over {counted(trend.count, 'reading')}, and never levels off (from {trend.start})"]
    advice = ["a smaller batch, or `empty_cache()`: they only put the error off"]
    return memory_claim(message, log, headline, _FIXES, STRONG + 3, evidence, advice)


def _grows(trend: Trend) -> bool:
    if len(trend.values) < _MIN_READINGS:
        return False
    # Neighbours can be equal: every rank prints the figure, or it is rounded.
    stride = max(len(trend.values) // _COMPARED_READINGS, 1)
    values = trend.values[::-stride][::-1]
    rises = sum(after > before for before, after in itertools.pairwise(values))
    # The first steps make the gradients and the optimizer's state, so only later growth counts.
    late_growth = values[-1] - values[len(values) // 2]
    is_steady = rises >= 0.75 * (len(values) - 1)
    return is_steady and late_growth > max(0.03 * values[-1], 0.1 * (values[-1] - values[0]))
