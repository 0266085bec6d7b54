"""Unified diffs of bytes, in the form that `git apply` and `patch -p1` take, and where a line has moved to."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator

_NO_NEWLINE = b"\n\\ No newline at end of file\n"
_NEEDS_QUOTES = re.compile(rb'["\\\x00-\x1f\x7f]')
_CONTEXT_LINES = 3


def base_folder(files: Iterable[str]) -> str:
    """The current folder; or the nearest one above it that holds all the files, since git takes no `..`."""
    return os.path.commonpath([os.path.realpath(os.curdir), *map(os.path.dirname, files)])


def unified(name: str, before: bytes, after: bytes) -> bytes:
    """With no `diff --git` line, which would make git read the name from the repository's root and not from here."""
    if before == after:
        return b""
    path = os.fsencode(name.replace(os.sep, "/"))
    header = b"--- %s\n+++ %s\n" % (_quoted(b"a/" + path), _quoted(b"b/" + path))
    return header + b"".join(_hunks(_lines(before), _lines(after)))


def _lines(data: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


def _quoted(path: bytes) -> bytes:
    if _NEEDS_QUOTES.search(path):
        return b'"%s"' % _NEEDS_QUOTES.sub(lambda match: b"\\%03o" % match[0][0], path)
    return path + (b"\t" if b" " in path else b"")


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    for group in difflib.SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(_CONTEXT_LINES):
        yield b"@@ -%s +%s @@\n" % (_range(group[0][1], group[-1][2]), _range(group[0][3], group[-1][4]))
        for action, start, end, new_start, new_end in group:
            signed = [(b" " if action == "equal" else b"-", line) for line in old[start:end]]
            signed += [(b"+", line) for line in new[new_start:new_end] if action != "equal"]
            yield from (sign + line + (b"" if line.endswith(b"\n") else _NO_NEWLINE) for sign, line in signed)


def _range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)


class LineMap:
    """Takes the lines of one text to those of an edited one. Indenting a line does not change it."""

    def __init__(self, before: str, after: str) -> None:
        old, new = ([line.strip() for line in re.split(r"\r\n|\r|\n", text)] for text in (before, after))
        self.kept: dict[int, int] = {}
        self._edited: dict[int, int] = {}
        self.written: set[int] = set()  # the new text's lines that are new or edited
        matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
        for action, start, end, new_start, new_end in matcher.get_opcodes():
            numbers, new_numbers = range(start + 1, end + 1), range(new_start + 1, new_end + 1)
            if action == "equal":
                self.kept.update(zip(numbers, new_numbers, strict=True))
                continue
            self.written.update(new_numbers)
            for number in numbers if new_numbers else ():
                likeness = {n: difflib.SequenceMatcher(None, old[number - 1], new[n - 1]).ratio() for n in new_numbers}
                self._edited[number] = max(likeness, key=likeness.__getitem__)

    def follow(self, line: int) -> int | None:
        """None if it was deleted."""
        return self.kept.get(line) or self._edited.get(line)
