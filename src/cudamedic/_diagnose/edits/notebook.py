"""Carries an edit of a notebook's joined source back into its cells, and into its file's text.

The JSON is not written afresh: only the changed cells' sources are replaced, so that a diff of the file is small.
"""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..._core.source.notebook import SHELL
from ..._core.source.notebook.joining import Notebook, Section
from ..._core.source.notebook.reading import Address
from ..._core.source.notebook.translating import margin, translate

_SEPARATORS = re.compile(r"[\s,:\ufeff]*")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_TIMER = re.compile(r"%time\s+")


class UneditableError(Exception):
    """The edit has no counterpart in the notebook as it is written."""


@dataclass(frozen=True)
class CellEdit:
    number: int
    before: str
    after: str
    address: Address


def cell_edits(notebook: Notebook, new_source: str) -> list[CellEdit]:
    """`new_source` is the joined source as edited. It must keep the comments that name the cells."""
    lines = new_source.removesuffix("\n").split("\n")
    try:
        starts = [lines.index(section.label) for section in notebook.sections]
    except ValueError:
        raise UneditableError("the edit would join two cells") from None
    parts = [lines[start + 1 : end] for start, end in zip(starts, [*starts[1:], len(lines)], strict=True)]
    parts[0][:0] = lines[: starts[0]]
    return [
        CellEdit(section.cell.number, section.cell.text, _edited_text(section, part), section.cell.address)
        for section, part in zip(notebook.sections, parts, strict=True)
        if part != list(section.lines)
    ]


def _edited_text(section: Section, new_lines: list[str]) -> str:
    cell = section.cell
    if not section.is_valid:
        raise UneditableError(f"cell {cell.number} has a syntax error")
    written = list(_as_written(section, new_lines))
    # A cell magic must stay first, so code that was put above it goes below it.
    magics = [line for line in written if line.lstrip().startswith("%%")][: len(section.python.wrappers)]
    if len(translate(written).wrappers) < len(magics):
        written = [*magics, *(line for line in written if line not in magics)]
    again = translate(written)
    if again.wrappers != section.python.wrappers or _code(again.lines) != _code(new_lines):
        raise UneditableError(f"the edit would change a magic in cell {cell.number}")
    return ("\r\n" if "\r\n" in cell.text else "\n").join(written)


def _code(lines: Iterable[str]) -> list[str]:
    return [line for line in lines if not line.startswith("# %%")]


def _as_written(section: Section, new_lines: list[str]) -> Iterator[str]:
    """The cell's lines, with their magics and their margin put back."""
    python, written = section.lines, section.cell.lines
    first = next((index for index, line in enumerate(python) if line.strip() and not line.startswith("#")), 0)
    indent = margin(written[first]).removesuffix(margin(python[first]))
    for action, start, end, new_start, new_end in difflib.SequenceMatcher(None, python, new_lines, False).get_opcodes():
        if action == "equal":
            yield from written[start:end]
            continue
        replaced = written[start:end] if end - start == new_end - new_start else [""] * (new_end - new_start)
        for old, line in zip(replaced, new_lines[new_start:new_end], strict=True):
            if SHELL in line:
                raise UneditableError(f"the edit would change a magic in cell {section.cell.number}")
            timer = _TIMER.match(old.lstrip())
            yield line and indent + margin(line) + (timer[0] if timer else "") + line.removeprefix(margin(line))


def edited_notebook(data: bytes, edits: Sequence[CellEdit]) -> bytes:
    text = data.decode()
    for edit in edits:
        start, end = _span(text, edit.address)
        text = text[:start] + _like(text[start:end], edit.after) + text[end:]
    return text.encode(errors="backslashreplace")  # half a surrogate pair becomes its escape again


def _span(text: str, address: Address) -> tuple[int, int]:
    """Where the JSON value at an address starts and ends."""
    decoder = json.JSONDecoder()

    def past_separators(position: int) -> int:
        return _SEPARATORS.match(text, position).end()  # type: ignore[union-attr]  # it matches nothing too

    def past_value(position: int) -> int:
        return past_separators(decoder.raw_decode(text, position)[1])

    position = past_separators(0)
    for key in address:
        position = past_separators(position + 1)
        if isinstance(key, int):
            for _ in range(key):
                position = past_value(position)
            continue
        while decoder.raw_decode(text, position)[0] != key:
            position = past_value(past_value(position))
        position = past_value(position)
    return position, decoder.raw_decode(text, position)[1]


def _like(old: str, source: str) -> str:
    """`source` as JSON, laid out and escaped as the old value was."""
    tokens = list(_STRING.finditer(old))
    spellings = {json.loads(token[0]): token[0] for token in tokens}
    is_escaped = old.isascii() and not all(map(str.isascii, spellings))
    if not old.startswith("["):
        return json.dumps(source, ensure_ascii=is_escaped)
    lines = re.findall(r"[^\n]*\n|[^\n]+", source)
    opening, closing = (old[: tokens[0].start()], old[tokens[-1].end() :]) if tokens else ("[", "]")
    between = old[tokens[0].end() : tokens[1].start()] if len(tokens) > 1 else f",{opening[1:]}"
    items = (spellings.get(line) or json.dumps(line, ensure_ascii=is_escaped) for line in lines)
    return opening + between.join(items) + closing
