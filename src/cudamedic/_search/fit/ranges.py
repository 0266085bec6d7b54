"""Reads `--vary NAME=LOW:HIGH[:STEP]`, and checks `--headroom`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..._core.errors import MisuseError
from ..._core.facts.trials import plain_name

DEFAULT_HEADROOM_PERCENT = 5.0
_MAX_HEADROOM_PERCENT = 90
_LARGEST_VALUE = 10**9
_MAX_NAMES = 8
_RANGE = re.compile(r"-{0,2}([^\W\d][\w.-]*)=(-?[0-9]{1,18}):(-?[0-9]{1,18})(?::(-?[0-9]{1,18}))?")


@dataclass(frozen=True)
class Range:
    name: str
    low: int
    high: int
    step: int = 1  # only its multiples are tried


def check_headroom(percent: float) -> None:
    if not 0 <= percent <= _MAX_HEADROOM_PERCENT:
        raise MisuseError(f"--headroom must be a percentage from 0 to {_MAX_HEADROOM_PERCENT}")


def parse_ranges(texts: Sequence[str]) -> tuple[Range, ...]:
    if len(texts) > _MAX_NAMES:
        raise MisuseError(f"--vary was given {len(texts)} times: the limit is {_MAX_NAMES}")
    ranges = tuple(map(_parse, texts))
    spellings = [each.name.replace("-", "_") for each in ranges]
    if twice := next((name for name in spellings if spellings.count(name) > 1), None):
        raise MisuseError(f"--vary names {twice} twice")
    return ranges


def _parse(text: str) -> Range:
    match = _RANGE.fullmatch(text.strip())
    if match is None or not plain_name(match[1]):
        raise MisuseError(f"--vary {text!r} is not NAME=LOW:HIGH in whole numbers, such as batch-size=1:512")
    low, high, step = int(match[2]), int(match[3]), int(match[4] or 1)
    if low > high:
        raise MisuseError(f"--vary {text!r} is an empty range: write the lower end first")
    if min(low, step) < 1 or max(high, step) > _LARGEST_VALUE:
        raise MisuseError(f"--vary {text!r} is out of bounds: its numbers must be from 1 to {_LARGEST_VALUE:,}")
    if high // step * step < low:
        raise MisuseError(f"--vary {text!r} is an empty range: it holds no multiple of {step}")
    return Range(match[1], low, high, step)
