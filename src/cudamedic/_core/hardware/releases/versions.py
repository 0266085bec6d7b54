"""Versions, and compute capabilities, as tuples of integers."""

import re

Version = tuple[int, ...]


def parse_version(text: str | None) -> Version | None:
    """The numbers that the text starts with: `2.14.1+cu130` gives (2, 14, 1), and `N/A` gives None."""
    match = re.match(r"\s*[vV]?([0-9]{1,9}(?:\.[0-9]{1,9}){0,3})", text or "")
    return tuple(map(int, match[1].split("."))) if match else None


def dotted(version: Version) -> str:
    return ".".join(map(str, version))
