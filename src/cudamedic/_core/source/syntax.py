"""Reads the syntax of the user's files, to name things and to find where they were assigned.

A notebook reads as one file: see `notebook`. Each cell of a live kernel is a file of its own.
"""

import ast
import functools
import linecache
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..errors import MisuseError
from ..facts import Place
from ..tracebacks import is_ours
from .notebook import is_notebook, live_cell_number, translating

if TYPE_CHECKING:
    from .notebook.joining import Notebook

Line = tuple[str, int]  # a file, and the number of a line in it

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_LIBRARY = re.compile(
    r"^<(?!ipython-input-)|\.(pyx|pxd|pxi)$|/(site|dist)-packages/|/lib(64)?/python3\.\d+t?/|/bin/ipython3?$"
    r"|/torch_geometric\.[^/]+\.py$"  # which it generates
    r"|/(inductor-cache|torchinductor_[^/]+)/"
)
_CALLS_ENTRY_POINT = re.compile(r"^ +sys\.argv\[0\] = .*\n +sys\.exit\(.*\(\)\)\s*\Z", re.MULTILINE)


def is_users_file(file: str) -> bool:
    """False for the standard library, installed packages, generated code and cudamedic itself."""
    if _LIBRARY.search(file.replace(os.sep, "/")) or file.startswith(_STANDARD_LIBRARY) or is_ours(file):
        return False
    return not any(file.startswith(folder + os.sep) and _holds_packages(folder) for folder in map(str, sys.path[1:]))


def is_console_script(file: str) -> bool:
    """The few lines that an installer writes for a package's command, such as `bin/yolo`.

    They count as the user's, since all of the job runs within them. But they are no place to show.
    """
    is_command = os.path.basename(os.path.dirname(file)) == "bin" and not os.path.splitext(file)[1]
    return is_command and bool(_CALLS_ENTRY_POINT.search("".join(linecache.getlines(file))))


@functools.cache
def _holds_packages(folder: str) -> bool:
    """As one does that `pip install --target` has filled."""
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError:
        return False


def notebook(file: str) -> "Notebook | None":
    """None unless the file is a notebook that can be read."""
    if not is_notebook(file):
        return None
    from .notebook import joining  # most jobs are scripts, and each of their processes imports this module

    try:
        return joining.load(file)
    except MisuseError:
        return None


def lines(file: str) -> list[str]:
    if not is_notebook(file):
        return linecache.getlines(file)
    found = notebook(file)
    return found.lines if found else []


def forget() -> None:
    """Read files afresh from now on. Generated code and a kernel's cells, which are in no file, are kept."""
    from .notebook import joining

    for file in [file for file in linecache.cache if os.path.isfile(file)]:
        del linecache.cache[file]
    joining.forget()
    parse.cache_clear()


def place(file: str, line: int, function: str = "") -> Place:
    found = notebook(file)
    if found and (section := found.section_at(line)):
        written = "".join(section.cell.lines[line - section.lines_before - 1 :][:1])
        return Place(file, line, written.strip(), function, section.cell.number, section.lines_before)
    text = "".join(lines(file)[line - 1 : line]) if line else ""
    return Place(file, line, text.strip(), function, live_cell_number(file))


def place_at(line: tuple[str, int] | None) -> Place | None:
    return line and place(*line)


@functools.lru_cache(maxsize=64)
def parse(file: str) -> ast.Module | None:
    source = "".join(lines(file))
    return translating.parse(source) if source else None


def spans(node: ast.AST, line: int) -> bool:
    return getattr(node, "lineno", line + 1) <= line <= (getattr(node, "end_lineno", None) or 0)


def enclosing(file: str, line: int) -> list[ast.AST]:
    """The statements and handlers around a line, outermost first."""
    chain: list[ast.AST] = []
    node: ast.AST | None = parse(file)
    while node is not None:
        blocks = (child for child in ast.iter_child_nodes(node) if isinstance(child, (ast.stmt, ast.ExceptHandler)))
        if node := next((child for child in blocks if spans(child, line)), None):
            chain.append(node)
    return chain


def function_at(file: str, line: int) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
    """The innermost function around a line, or nothing at the top level."""
    return [node for node in enclosing(file, line) if isinstance(node, FUNCTIONS)][-1:]


def own_expressions(statement: ast.AST) -> Iterator[ast.AST]:
    """Every node of a statement, but not those of the blocks that it holds."""
    for child in ast.iter_child_nodes(statement):
        if not isinstance(child, (ast.stmt, ast.ExceptHandler)):
            yield from ast.walk(child)


def is_store(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def dotted_name(node: ast.AST) -> str | None:
    """`self.table` for that expression, and None for any that is more than names and dots."""
    if isinstance(node, ast.Attribute):
        owner = dotted_name(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def names_at(file: str, line: int) -> list[str]:
    """The dotted names that the statement at a line reads."""
    nodes = [node for statement in enclosing(file, line)[-1:] for node in own_expressions(statement)]
    loads = (node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Load))
    return list(dict.fromkeys(name for node in loads if (name := dotted_name(node))))


def _assignments(scope: ast.AST, name: str) -> list[int]:
    stores = filter(is_store, ast.walk(scope))
    return sorted(node.lineno for node in stores if dotted_name(node) == name)  # type: ignore[attr-defined]


def assignment_before(file: str, line: int, name: str) -> Place | None:
    """The last line above `line` that assigns `name`, in the same function or else at the top level."""
    tree = parse(file)
    if tree is None:
        return None
    functions = function_at(file, line)
    if functions:
        if name in _parameters(functions[-1]):
            return None
        if numbers := [found for found in _assignments(functions[-1], name) if found <= line]:
            return place(file, numbers[-1], functions[-1].name)
    top_level = [node for node in tree.body if not isinstance(node, (*FUNCTIONS, ast.ClassDef))]
    numbers = [found for node in top_level for found in _assignments(node, name) if functions or found <= line]
    return place(file, numbers[-1]) if numbers else None


def _parameters(function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    return {argument.arg for argument in ast.walk(function.args) if isinstance(argument, ast.arg)}


def share_function(one: Place, other: Place) -> bool:
    functions = function_at(one.file, one.line)
    return one.file == other.file and any(spans(function, other.line) for function in functions)


def is_local_elsewhere(file: str, line: int, name: str, running: Sequence[Place]) -> bool:
    """Whether `name` at this line is a variable of a function's own, and that function is not running."""
    for function in function_at(file, line):
        declared = (node.names for node in ast.walk(function) if isinstance(node, (ast.Global, ast.Nonlocal)))
        is_own = bool(_assignments(function, name)) and not any(name in names for names in declared)
        return is_own and not any(at.file == file and spans(function, at.line) for at in running)
    return False


def is_bound_at(where: Place, name: str) -> bool:
    """Whether code at `where` could use the variable `name`."""
    functions = function_at(where.file, where.line)
    if functions and name in _parameters(functions[-1]):
        return True
    assigned = assignment_before(where.file, where.line - 1, name)
    return assigned is not None and bool(assigned.function) == bool(functions)


def dropped_move(file: str, line: int, name: str) -> Place | None:
    """A statement such as `x.to(device)` in the blocks around `line`, above it. It has no effect on a tensor."""
    for block in reversed([parse(file), *enclosing(file, line)]):
        for statement in getattr(block, "body", []):
            call = statement.value if isinstance(statement, ast.Expr) and statement.lineno < line else None
            if isinstance(call, ast.Call) and dotted_name(call.func) in (f"{name}.to", f"{name}.cuda"):
                return place(file, statement.lineno)
    return None


def first_line_with(file: str, pattern: str) -> Place | None:
    numbered = enumerate(lines(file), 1)
    return next((place(file, number) for number, text in numbered if re.search(pattern, text.partition("#")[0])), None)


def is_reassigned(assigned: Place, attribute: str) -> bool:
    """Whether the file also assigns an attribute of this name outside the function that first does."""
    tree = parse(assigned.file)
    first = function_at(assigned.file, assigned.line)
    stores = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)] if tree else []
    numbers = [node.lineno for node in stores if node.attr == attribute and isinstance(node.ctx, ast.Store)]
    functions = (function_at(assigned.file, line) for line in numbers)
    return any(found != first and [node.name for node in found] != ["__init__"] for found in functions)


def attribute_assignment(file: str, class_name: str, attribute: str) -> Place | None:
    """The first line of a class that assigns `self.<attribute>`."""
    tree = parse(file)
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.ClassDef) and node.name == class_name:
            for method in (child for child in node.body if isinstance(child, FUNCTIONS)):
                owner = method.args.args[0].arg if method.args.args else "self"
                if numbers := _assignments(method, f"{owner}.{attribute}"):
                    return place(file, numbers[0], method.name)
    return None


def breaks(loop: ast.For | ast.While) -> list[ast.Break]:
    """Those that leave this loop, and not one within it."""
    found, nodes = [], list[ast.AST](loop.body)
    for node in nodes:
        if isinstance(node, ast.Break):
            found.append(node)
        nodes += node.orelse if isinstance(node, (ast.For, ast.While)) else ast.iter_child_nodes(node)
    return found
