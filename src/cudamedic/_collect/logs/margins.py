"""A prefix of an unknown kind, which a logger puts before every line. It is learnt from a line of a traceback."""

import functools
import re

from .cleaning import LEVEL_WORDS

_MAX_CHARACTERS = 300
_VARYING = re.compile(rf"(\d+)|(\s+)|\b({LEVEL_WORDS})\b|.")
# A run is matched whole or not at all, so no line can make a pattern backtrack.
_PATTERNS = {1: r"\d+(?!\d)", 2: r"\s*(?!\s)", 3: f"(?:{LEVEL_WORDS})"}


def width(margin: str, text: str) -> int:
    """How much of `text` is such a prefix, though its numbers, its level and its padding differ."""
    found = _pattern(margin).match(text) if 0 < len(margin) <= _MAX_CHARACTERS else None
    return found.end() if found else 0


@functools.lru_cache(64)
def _pattern(margin: str) -> re.Pattern[str]:
    parts = (_PATTERNS.get(found.lastindex or 0, re.escape(found[0])) for found in _VARYING.finditer(margin))
    return re.compile("".join(parts))
