"""Undoes what terminals, launchers, loggers and forums do to a line. A prefix that it does not know stays on."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MAX_LINE_CHARACTERS = 8000
_OVERLAP_CHARACTERS = 1500  # longer than the part of any message that a rule reads
_STRIDE_CHARACTERS = MAX_LINE_CHARACTERS - _OVERLAP_CHARACTERS

# Some copies lose the escape character, or show it as a symbol.
_ESCAPE = re.compile(
    r"\x1b\][^\x07\x1b]{0,300}(?:\x07|\x1b\\)|\x1b\[[0-?]{0,30}[ -/]?[@-~]"
    r"|(?:[␛←\ufffd]|\^\[|#033|\\(?:u001b|x1b|033))?\[\d{1,2}(?:;\d{1,3}){0,8}m"
)
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff]")
_LOOKALIKES = {
    "'": "\u2018\u2019",
    '"': "\u201c\u201d\u201e",
    "-": "\u2010\u2011\u2212",
    "--": "\u2013",
    "---": "\u2014",
    "...": "\u2026",
    "+-": "±",
    " ": "\xa0\u2002\u2003\u2009\u202f\u3000",
    "|": "│┃",
    ":": "\uff1a",
    "->": "→",
}
_PLAIN = dict.fromkeys(range(55296, 57344), "�") | {
    ord(fancy): plain for plain, fancies in _LOOKALIKES.items() for fancy in fancies
}
_MAX_PADDING = 120  # more would only make patterns backtrack
_PADDING = re.compile(rf"(?<![\s|])[\s|]{{{_MAX_PADDING},}}")
_ENTITY = re.compile(r"&(?:quot|gt|lt|amp|nbsp|apos|#39|#x27|#96);")
_MARKDOWN = re.compile(
    r"(?<![\w(*])\*\*(\w[^*]{1,1500}(?<![ ,]))\*\*(?!\w)|\[([^][]{1,400})\]\([\w+-]{1,30}:[^\s)]{1,600}\)"
)
_RUN_TOGETHER = re.compile(r'(?<=\S) +(?=File "[^"]{1,300}", line \d|(?:[a-z_.]{1,40}\.)?[A-Z]\w{0,40}Error: )')

_TIME = r"\d\d:\d\d:\d\d(?:[.,-]\d{1,9})?"
_STAMP = rf"(?:\d{{2,4}}[-/]\d\d(?:[-/]\d{{2,4}})?[T _])?{_TIME}(?:Z| ?[+-]\d\d:?\d\d)?"
LEVEL_WORDS = "ERROR|CRITICAL|FATAL|WARNING|WARN|INFO|DEBUG"
_PREFIX = re.compile(
    "|".join(
        (
            r" {0,12}\[(?:rank|default)(?P<rank>\d{1,6})\]: ?",
            r"\[\d{1,6},(?P<mpi_rank>\d{1,6})\]<std(?:err|out)>:",
            r" {0,3}(?P<slurm_rank>\d{1,5}):(?: |$)",
            r"(?P<process>\([\w.:\- ]{0,60}pid=\d+[^)]{0,60}\)|[\w.-]{1,60}[-_]\d{1,3} {1,20}\|(?= |$)) ?",
            r"(?P<host>\d{1,3}(?:\.\d{1,3}){3}|[a-z][a-z-]{1,30}\d{1,4}):(?: |$)",
            rf"[A-Z][a-z]{{2}} [ \d]\d {_TIME} \S{{1,64}} [^\s:]{{1,64}}:(?: |$)",  # the journal
            rf"\[?(?P<letter>[EWIF])(?:\d{{3,4}} {_TIME})?(?: +\d+)? [\w./-]{{1,120}}\.\w{{1,3}}:\d+\] ?",  # glog
            rf"(?P<vllm_level>{LEVEL_WORDS}) \d\d-\d\d {_TIME} \[?[\w./]{{1,80}}:\d+\] ?",
            rf"\[{_STAMP}(?: \w{{1,8}})?\]:? ?|{_STAMP}(?: [-|])?(?: |$)",
            r"#\d{1,3} \d{1,5}\.\d{1,3} |\d{1,6}\.\ds\t\d{1,6}\t",  # docker build, Kaggle
            r"\[?std(?:err|out)(?:\]:?|:) ?|>(?: |$)",
        )
    )
)
LEVEL_WORD = re.compile(rf"\b(?:{LEVEL_WORDS}|Warning|Error|error(?=:)|warning(?=:))\b")
_LEVELS = {"e": "error", "c": "error", "f": "error", "w": "warning", "i": "info", "d": "info"}
_CLOCK = re.compile(r"(?:(\d\d)[-/]?(\d\d)[T _])?(\d\d:\d\d:\d\d)")
_MAX_PREFIXES = 6


class Line(NamedTuple):
    number: int
    text: str  # with its indent
    writer: str = ""  # tells apart the processes that share the log
    rank: int | None = None
    level: str = ""
    time: str = ""


def whole_lines(blocks: Iterable[str]) -> Iterator[str]:
    """The same text, in blocks that end where a line does. An endless line is cut into parts that overlap."""
    rest = ""
    for block in blocks:
        text = rest + block
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        if len(text) - end > MAX_LINE_CHARACTERS:
            yield text
            rest = text[-_OVERLAP_CHARACTERS:]
        else:
            if end:
                yield text[:end]
            rest = text[end:]
    if rest:
        yield rest


def lines(block: str, first_number: int) -> Iterator[Line]:
    """A progress bar's redrawings, and the lines of a traceback that was logged as one, share a number."""
    for number, row in enumerate(block.removesuffix("\n").split("\n"), first_number):
        for drawing in row.rstrip("\r").split("\r"):
            for start in range(0, max(len(drawing) - _OVERLAP_CHARACTERS, 1), _STRIDE_CHARACTERS):
                for text in _unfolded(_plain(drawing[start : start + MAX_LINE_CHARACTERS])):
                    yield _without_prefixes(number, text.rstrip())


def _plain(text: str) -> str:
    if "[" in text or "\x1b" in text:
        text = _ESCAPE.sub("", text)
    if not text.isascii():
        text = text.translate(_PLAIN)
    if len(text) > _MAX_PADDING:
        text = _PADDING.sub(" " * _MAX_PADDING, text)
    if "**" in text or "](" in text:
        text = _MARKDOWN.sub(r"\1\2", text)
    if "&" in text:
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]).replace("\xa0", " "), text)
    return text if text.isprintable() else _INVISIBLE.sub("", text)


def _unfolded(text: str) -> list[str]:
    if '", line ' not in text:
        return [text]
    if "\\n  File " in text:
        return text.replace('\\"', '"').replace("\\'", "'").split("\\n")
    is_run_together = text.count('", line ') > 1 or "call last): " in text
    return _RUN_TOGETHER.split(text) if is_run_together else [text]


def _without_prefixes(number: int, text: str) -> Line:
    writer, rank, level, start = "", None, "", 0
    for _ in range(_MAX_PREFIXES):
        if not (prefix := _PREFIX.match(text, start)):
            break
        start, part = prefix.end(), prefix.lastgroup or ""
        if part.endswith("rank"):
            rank = int(prefix[part])
        if part in ("letter", "vllm_level"):
            level = _LEVELS[prefix[part][0].lower()]
        elif part:
            writer += prefix[part] + " "
    clock = _CLOCK.search(text, 0, start) if start else None
    if not level and (word := LEVEL_WORD.search(text, start, start + 80)):
        level = _LEVELS[word[0][0].lower()]
    return Line(number, text[start:], writer, rank, level, "".join(clock.groups("")) if clock else "")
