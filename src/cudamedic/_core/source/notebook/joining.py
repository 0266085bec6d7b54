"""Joins a notebook's code cells into one Python source, and maps that source's lines back to the cells."""

import ast
import bisect
import functools
import linecache
from collections.abc import Iterator
from dataclasses import dataclass

from .reading import Cell, code_cells, read_bytes
from .translating import Translation, parse, translate


@dataclass(frozen=True)
class Section:
    """A cell's part of the joined source. A comment that names the cell comes just before it."""

    cell: Cell
    lines_before: int
    python: Translation
    is_valid: bool  # a cell that does not parse is left blank, so that the others can still be read

    @property
    def label(self) -> str:
        return f"# %% cell {self.cell.number} of the notebook"

    @property
    def lines(self) -> tuple[str, ...]:
        return self.python.lines if self.is_valid else ("",) * len(self.python.lines)


@dataclass(frozen=True)
class Notebook:
    file: str
    sections: tuple[Section, ...]

    @functools.cached_property
    def lines(self) -> list[str]:
        """The joined source, as `linecache` would give it."""
        return [f"{line}\n" for each in self.sections for line in (each.label, *each.lines)]

    def section_at(self, line: int) -> Section | None:
        index = bisect.bisect(self.sections, line, key=lambda section: section.lines_before)
        return self.sections[index - 1] if index and line <= len(self.lines) else None

    def cell(self, number: int | None) -> Cell | None:
        return next((section.cell for section in self.sections if section.cell.number == number), None)


_loaded: dict[str, Notebook] = {}


def load(file: str) -> Notebook:
    """Raises MisuseError. The file is read once, since Jupyter may save it again while the job runs."""
    return _loaded.get(file) or remember(from_bytes(file, read_bytes(file)))


def from_bytes(file: str, data: bytes) -> Notebook:
    return Notebook(file, tuple(_sections(code_cells(file, data))))


def forget() -> None:
    _loaded.clear()


def remember(notebook: Notebook) -> Notebook:
    """Let it stand for its file in this process."""
    file = notebook.file
    _loaded[file] = notebook
    # For tracebacks, warnings and `inspect`. An entry with no time is never compared with the file.
    linecache.cache[file] = (0, None, notebook.lines, file)
    return notebook


def _sections(cells: list[Cell]) -> Iterator[Section]:
    variables: set[str] = set()
    lines_before = 1
    for cell in cells:
        python = translate(cell.lines, variables)
        tree = parse("\n".join(python.lines) + "\n")
        if tree is not None:
            variables.update(_bound_names(tree))
        yield Section(cell, lines_before, python, tree is not None)
        lines_before += len(python.lines) + 1


def _bound_names(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield node.name
