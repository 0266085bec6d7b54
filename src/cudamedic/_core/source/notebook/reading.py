"""Reads the code cells of an .ipynb file, in format 4 or 3. Outputs are ignored."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...errors import MisuseError
from ...sizes import MIB, format_size

MAX_BYTES = 256 * MIB
MAX_CODE_BYTES = 8 * MIB
_HEADING = re.compile(r"^#{1,6}[ \t]+(.*)", re.MULTILINE)
_FENCED = re.compile(r"```.*?```", re.DOTALL)

Address = tuple[str | int, ...]  # the keys that lead to a value in the JSON


@dataclass(frozen=True)
class Cell:
    number: int  # from 1, counting text cells too, as the status bars of JupyterLab and VS Code do
    text: str
    address: Address
    prompt: int | None = None  # the `In [n]` that it had when the notebook was saved
    heading: str = ""  # the nearest one above it
    tags: tuple[str, ...] = ()

    @property
    def lines(self) -> list[str]:
        """Split only where Python sees a line's end."""
        return re.split(r"\r\n|\r|\n", self.text)


def read_bytes(file: str) -> bytes:
    try:
        if not os.path.isfile(file):
            raise MisuseError(f"{file} is not a file")
        if os.path.getsize(file) > MAX_BYTES:
            raise MisuseError(f"{file} is over {format_size(MAX_BYTES)}: clear its outputs, save it and try again")
        with open(file, "rb") as stream:
            return stream.read()
    except OSError as error:
        raise MisuseError(f"cannot read {file}: {error.strerror}") from None


def code_cells(file: str, data: bytes) -> list[Cell]:
    """Raises MisuseError unless the data is a Python notebook."""
    document = _decoded(file, data)
    try:
        _check_language(file, document.get("metadata") or {})
        cells = list(_code_cells(document))
    except (LookupError, TypeError, AttributeError):
        raise MisuseError(f"{file} is not a notebook in format 3 or 4: save it again from Jupyter") from None
    if sum(len(cell.text) for cell in cells) > MAX_CODE_BYTES:
        raise MisuseError(f"{file} has over {format_size(MAX_CODE_BYTES)} of code: move its data into files")
    return cells


def _decoded(file: str, data: bytes) -> Any:
    try:
        return json.loads(data.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        raise MisuseError(f"{file} is not a notebook: {_why_not_json(error)}") from None
    except (ValueError, RecursionError):
        raise MisuseError(f"{file} is not a notebook: it is not JSON in UTF-8") from None


def _why_not_json(error: json.JSONDecodeError) -> str:
    start = error.doc[:1000].lstrip().lower()
    if not start:
        return "it is empty"
    if start.startswith(("<!doctype", "<html")):
        return "it is a web page; download the raw file"
    if start.startswith("version https://git-lfs"):
        return "it is a Git LFS pointer; run `git lfs pull`"
    if error.doc.startswith("<<<<<<<", error.pos):
        return f"it has an unfinished merge at line {error.lineno}"
    return f"its JSON is broken at line {error.lineno}"


def _check_language(file: str, metadata: dict[str, Any]) -> None:
    kernel, details = (metadata.get(key) or {} for key in ("kernelspec", "language_info"))
    language = kernel.get("language") or details.get("name") or "python"
    if "python" not in language.lower():
        raise MisuseError(f"{file} is a notebook in {language[:40]}, and only Python can be run")


def _all_cells(document: dict[str, Any]) -> Iterator[tuple[dict[str, Any], Address]]:
    if "worksheets" not in document:
        yield from ((cell, ("cells", index, "source")) for index, cell in enumerate(document["cells"]))
        return
    if document["nbformat"] != 3:
        raise LookupError  # before format 3, lines were saved without their ends
    for sheet_index, sheet in enumerate(document["worksheets"]):
        for index, cell in enumerate(sheet["cells"]):
            yield cell, ("worksheets", sheet_index, "cells", index, "input" if "input" in cell else "source")


def _code_cells(document: dict[str, Any]) -> Iterator[Cell]:
    heading = ""
    for number, (cell, address) in enumerate(_all_cells(document), 1):
        kind, text = cell["cell_type"], "".join(cell.get(str(address[-1])) or "")
        if kind == "code":
            prompt = cell.get("execution_count", cell.get("prompt_number"))
            tags = tuple(map(str, (cell.get("metadata") or {}).get("tags") or ()))
            yield Cell(number, text, address, prompt if type(prompt) is int else None, heading, tags)
        elif kind in ("markdown", "heading"):
            found = [text] if kind == "heading" else _HEADING.findall(_FENCED.sub("", text))
            heading = found[-1].strip("#*_ \t\r") if found else heading
