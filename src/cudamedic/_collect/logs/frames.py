"""Parses the frames of a traceback as Python, IPython, Colab and rich print them."""

import re
from collections import deque
from dataclasses import replace

from ..._core.facts import Place
from ..._core.facts.log import Frame

_PYTHON_FRAME = re.compile(
    r'File "(?P<file>[^"]{1,400})", line (?P<line>\d{1,9})(?:,? in (?P<function>[^\s(]{1,100}))?'
)
_FILE = r"(?P<file>[^\s|][^|]{0,400}?\.py|<[\w-]{1,80}>)"
_NOTEBOOK_FRAMES = tuple(
    re.compile(rf"[\s|]*{pattern}")
    for pattern in (
        r"(?P<file>(?:Cell|Input) In ?\[\d+\])(?:, line (?P<line>\d{1,9}))?(?:, in (?P<function>[\w.<>]+))?",
        rf"(?:File )?{_FILE}:(?P<line>\d{{1,9}}),? in(?: (?P<function>[\w.<>]+)|[\s|]*$)",
        rf"File {_FILE}:(?P<line>\d{{1,9}})(?P<function>)$",
        rf"{_FILE} in (?P<function>[\w.<>]+)(?P<line>)(?:\(|$| line: )",
    )
)
_FRAME_AFTER_MARGIN = re.compile(
    r"Cell In ?\[\d+\], line \d+(?:$|, in )|File \S{1,400}\.py:\d+, in \S{1,100}\("
    r"|\| \S{1,400}\.py:\d+ in \S{1,100} +\|$"
)
_MARKED_SOURCE = re.compile(r"[\s|]*(?:-*>|❱) *(\d{1,9})(?: (.*))?$")
_NUMBERED_SOURCE = re.compile(r"[\s|]*\d{1,9}(?:\s(.*))?$")
_UNDERLINE = re.compile(r"[\s~^]+$|\s*(?:\.\.\.|\d+ frames|\[.{0,60}(?:repeated|skipping).{0,200}\])")
_MAX_FRAMES = 150
_MAX_SOURCE_CHARACTERS = 600


class Stack:
    """The frames of one traceback, as its lines arrive."""

    def __init__(self, margin: str = "") -> None:
        self.frames: deque[Frame] = deque(maxlen=_MAX_FRAMES)
        self.margin = margin  # a prefix of an unknown kind, which the traceback's lines share
        self._indent: int | None = None  # of the last frame, if Python printed it
        self._wants_source = False

    def take_frame(self, text: str) -> bool:
        if '", line ' in text and (found := _PYTHON_FRAME.search(text)):
            lead = text[: found.start()]
            if lead.strip():
                self.margin = lead.rstrip()
            self._indent = len(lead) - len(lead.rstrip())
            source = text[found.end() :].strip() if found["function"] else ""
        elif (".py" in text or "In" in text or "<" in text) and (found := _notebook_frame(self._past_margin(text))):
            self._indent, source = None, ""
        else:
            return False
        self.frames.append(Frame(Place(found["file"], int(found["line"] or 0), source, found["function"] or "")))
        self._wants_source = not source
        return True

    def _past_margin(self, text: str) -> str:
        """A paste may start in the middle of a traceback, so a frame must teach the margin as its header does."""
        found = _FRAME_AFTER_MARGIN.search(text)
        if not found or not text[: found.start()].strip("| \t"):
            return text
        self.margin = text[: found.start()].rstrip()
        return text[found.start() :]

    def is_indented_source(self, text: str) -> bool:
        """Such a line is source even if it reads like an exception."""
        return self._indent is not None and len(text) - len(text.lstrip()) > self._indent

    def take_source(self, text: str) -> bool:
        if not self.frames:
            return False
        last = self.frames[-1]
        if _UNDERLINE.match(text):
            return True
        if self._indent is not None:
            if self._wants_source:  # a forum may have dropped its indent
                self.frames[-1] = replace(last, place=replace(last.place, source=_code(text)))
            is_source, self._wants_source = self._wants_source or self.is_indented_source(text), False
            return is_source
        if marked := _MARKED_SOURCE.match(text):
            self.frames[-1] = replace(last, place=replace(last.place, line=int(marked[1]), source=_code(marked[2])))
        elif numbered := _NUMBERED_SOURCE.match(text):
            self.frames[-1] = replace(last, nearby=f"{last.nearby}\n{_code(numbered[1])}"[-_MAX_SOURCE_CHARACTERS:])
        return bool(marked or numbered) or text.lstrip().startswith(("|", "╰", "╭"))


def _notebook_frame(text: str) -> re.Match[str] | None:
    return next((found for pattern in _NOTEBOOK_FRAMES if (found := pattern.match(text))), None)


def _code(text: str | None) -> str:
    return (text or "").strip("| \t")[:_MAX_SOURCE_CHARACTERS]
