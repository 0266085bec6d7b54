"""Turns a cell into plain Python, line for line, so that line numbers stay.

| written | becomes |
|---|---|
| `!ls`, `files = !ls` | `__shell__.system('ls')`, `files = __shell__.getoutput('ls')` |
| `%cd data` | `__shell__.run_line_magic('cd', 'data')` |
| `%time train()` | `train()`, which can then be read, rewritten and blamed like any other line |
| `%%time`, `%%capture` | a comment; the runner wraps the cell |
| `%%bash` and its body | `__shell__.run_cell_magic('bash', '', '...')` |
| `model?` | `pass` |
"""

import ast
import contextlib
import re
import tokenize
import warnings
from collections.abc import Container, Iterator
from dataclasses import dataclass

from . import SHELL

# These measure Python code, which is run once without them. Each is given with its options that take a value.
_MEASURING = {"time": "", "timeit": "nrpv", "prun": "lsTD", "memit": "rti", "lprun": "fmDTu", "mprun": "fT"}
WRAPPERS = {*_MEASURING, "capture"}
# In a cell of one line, these need no `%` unless a variable has their name.
_AUTOMAGIC = re.compile(r"(pip|conda|cd|ls|pwd|mkdir|rmdir|cp|mv|rm|cat)(\s+[^\s=,(].*)?\s*")
_CELL_MAGIC = re.compile(r"%%(!|\w+)(.*)")
_ESCAPE = re.compile(r"\s*(!!|!(?!=)|%(?=\s*%?\w))(.*)")
_DEPTHS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_HELP = re.compile(r"(\s*)(\?.*|%{0,2}[\w.*\[\]]+\?\??\s*(#.*)?)")
_PROMPT = re.compile(r"^(>>>|\.\.\.)( |$)")


@dataclass(frozen=True)
class Translation:
    lines: tuple[str, ...]
    wrappers: tuple[tuple[str, str], ...] = ()  # the name and the arguments of each cell magic around its Python


def parse(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the job is shown its invalid escapes when it is compiled
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two are for deep nesting
        return None


def translate(written: list[str], variables: Container[str] = ()) -> Translation:
    """`variables` are the names that earlier cells have bound."""
    lines = _without_margin(written)
    wrappers: list[tuple[str, str]] = []
    for index, line in enumerate(lines):
        if magic := _CELL_MAGIC.fullmatch(line):
            name, arguments, body = magic[1], magic[2].strip(), lines[index + 1 :]
            if name not in WRAPPERS:
                text = "\n".join(body).removesuffix("\n") + "\n"
                call = f"{SHELL}.run_cell_magic({name!r}, {arguments!r}, {text!r})"
                return Translation((*lines[:index], call, *[""] * len(body)), tuple(wrappers))
            wrappers.append((name, arguments))
            setup = _without_options(name, arguments) if name == "timeit" else ""
            lines[index:] = [setup or f"# {line}", *_without_margin(body)]
        elif _is_code(line):  # Colab allows comments above a cell magic
            break
    code = [index for index, line in enumerate(lines) if _is_code(line)]
    if len(code) == 1 and (bare := _AUTOMAGIC.fullmatch(lines[code[0]])) and bare[1] not in variables:
        lines[code[0]] = f"%{bare[0]}"
    return Translation(tuple(lines if parse("\n".join(lines)) else _without_escapes(lines)), tuple(wrappers))


def _is_code(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "#")


def _without_margin(lines: list[str]) -> list[str]:
    """IPython accepts a cell that is indented as a whole, or pasted with its prompts."""
    first = next(filter(_is_code, lines), "")
    if first.startswith(">>> "):
        return [_PROMPT.sub("", line) for line in lines]
    return [line.removeprefix(margin(first)) for line in lines]


def margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _without_escapes(lines: list[str]) -> Iterator[str]:
    index = 0
    while index < len(lines):
        line = lines[index]
        if asking := _HELP.fullmatch(line):
            python = [f"{asking[1]}pass"]
        elif escape := next(filter(None, (_ESCAPE.fullmatch(line, start) for start in _values_in(line))), None):
            python = _escaped(escape, lines, index)
        else:  # a `%` or a `!` inside brackets or a string begins no magic
            ends = (token.end[0] for token in _tokens(lines, index) if token.type == tokenize.NEWLINE)
            python = lines[index : index + (next(ends, 1) if _is_code(line) else 1)]
        yield from python
        index += len(python)


def _tokens(lines: list[str], first: int = 0) -> Iterator[tokenize.TokenInfo]:
    """As far as they are Python's."""
    with contextlib.suppress(tokenize.TokenError, SyntaxError, ValueError):
        yield from tokenize.generate_tokens((f"{lines[at]}\n" for at in range(first, len(lines))).__next__)


def _values_in(line: str) -> Iterator[int]:
    """Where a magic could begin: at the start, or after the `=` of an assignment."""
    yield 0
    depth = 0
    for token in _tokens([line]):
        depth += _DEPTHS.get(token.string, 0)
        if token.string == "=" and not depth:
            yield token.end[1]


def _escaped(escape: re.Match[str], lines: list[str], index: int) -> list[str]:
    """The Python for a magic or a command, and an empty line for each line that continues it."""
    before, (sign, first) = lines[index][: escape.start(1)], escape.groups()
    assignment = before.strip()
    parts = [first]
    while parts[-1].endswith("\\") and index + len(parts) < len(lines):
        parts.append(lines[index + len(parts)])
    text = " ".join(part.removesuffix("\\") for part in parts).strip()
    name, arguments = (*text.lstrip("%").split(maxsplit=1), "", "")[:2]
    if sign != "%":
        call = f"{SHELL}.{'getoutput' if assignment or sign == '!!' else 'system'}({text!r})"
    elif name in _MEASURING and (name == "time" or not assignment):
        statement = _without_options(name, arguments) or "None"
        call = f"{SHELL}.system({statement[1:]!r})" if statement.startswith("!") else statement
    else:
        call = f"{SHELL}.run_line_magic({name!r}, {arguments!r})"
    return [before + call, *[""] * (len(parts) - 1)]


def _without_options(magic: str, arguments: str) -> str:
    with_value = rf"-[{_MEASURING[magic]}]\s*\S+|" if _MEASURING[magic] else ""
    return re.sub(rf"^(({with_value}--?[a-z][\w-]*)(\s+|$))*", "", arguments)
