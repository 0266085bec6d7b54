"""Reads and writes amounts of memory. Every unit is binary: a card sold as "16 GB" has about 16 GiB."""

import re
from fractions import Fraction

from .errors import MisuseError

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
TIB = 1 << 40

_LARGEST_BYTES = 1024 * TIB
_UNITS = {"b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: size
    for prefix, size in {"k": KIB, "m": MIB, "g": GIB, "t": TIB}.items()
    for suffix in ("", "b", "ib")
}
_SIZE = re.compile(r"(?P<sign>-?)(?P<number>[0-9]{1,99}\.?[0-9]{0,99}|\.[0-9]{1,99})\s*(?P<unit>[a-z]*)")


def parse_size(text: str) -> int:
    """The bytes in a size such as `15.5GiB`, `16139 MiB` or `8g`."""
    match = _SIZE.fullmatch(text.strip().lower())
    if match is None:
        raise MisuseError(f"{text!r} is not a size: write a number and a unit, such as 8GiB or 512MiB")
    if match["sign"]:
        raise MisuseError(f"the size {text!r} is negative")
    if not match["unit"]:
        raise MisuseError(f"the size {text!r} has no unit: write {match['number']}GiB or {match['number']}MiB")
    if match["unit"] not in _UNITS:
        raise MisuseError(f"the size {text!r} has an unknown unit: use KiB, MiB, GiB or TiB")
    size_bytes = round(Fraction(match["number"]) * _UNITS[match["unit"]])
    if size_bytes > _LARGEST_BYTES:
        raise MisuseError(f"the size {text!r} is too large: the limit is {format_size(_LARGEST_BYTES)}")
    return size_bytes


def format_size(size_bytes: float) -> str:
    """`14.56 GiB`, `512 MiB` or `96 bytes`: the largest unit that gives at least 1, to two decimals at most."""
    for unit, unit_bytes in (("TiB", TIB), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        # Rounding comes first, so that a byte short of 1 GiB is not written as 1024 MiB.
        if round(abs(size_bytes) * 1024 / unit_bytes, 2) >= 1024:
            number = f"{size_bytes / unit_bytes:.2f}".rstrip("0").rstrip(".")
            return f"{number} {unit}"
    count = round(size_bytes)
    return "1 byte" if count == 1 else f"{count} bytes"


def size_in_message(message: str, pattern: str) -> int | None:
    """The size that torch's out-of-memory message has where `pattern` has `{}`."""
    match = re.search(pattern.format(r"([0-9.]+) (bytes|[KMG]iB)"), message)
    return int(float(match[1]) * parse_size("1B" if match[2] == "bytes" else f"1{match[2]}")) if match else None


def requested_bytes(message: str) -> int:
    """0 if the message names no request."""
    return 1 << 60 if "more than 1EB" in message else size_in_message(message, "Tried to allocate {}") or 0
