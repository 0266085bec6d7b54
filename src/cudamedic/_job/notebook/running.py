"""Runs a notebook's cells from top to bottom in this process, as Jupyter's "Restart and Run All" does.

The value of a cell's last expression is printed and kept in `Out` and `_`, since that holds GPU memory in Jupyter too.
"""

import __future__

import ast
import builtins
import contextlib
import functools
import inspect
import operator
import os
import re
import sys
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

from ..._core.errors import MisuseError
from ..._core.facts.limits import LimitKind
from ..._core.source.notebook import SHELL, is_notebook, joining
from ..._core.source.notebook.joining import Section
from . import jupyter_shims, tracebacks
from .magics import Shell

# Takes a module's source or tree, its file, and the compiler's flags.
Compile = Callable[[bytes | ast.Module, str, int], CodeType]
OnLimit = Callable[[LimitKind, str], None]

_FUTURE_FLAGS = functools.reduce(
    operator.or_, (getattr(__future__, name).compiler_flag for name in __future__.all_feature_names)
)


def _compile_plainly(source: bytes | ast.Module, file: str, flags: int) -> CodeType:
    return compile(source, file, "exec", flags, dont_inherit=True)


def _say_skipped(kind: LimitKind, name: str) -> None:
    if kind in (LimitKind.MAGIC, LimitKind.DRIVE, LimitKind.COLAB):
        print(f"cudamedic: skipped `{name}`, which needs Jupyter or Colab", file=sys.stderr)


class Runner:
    """Making one turns this process into the notebook's: its folder, its arguments and its `__main__`."""

    def __init__(
        self, compile_code: Compile = _compile_plainly, on_limit: OnLimit = _say_skipped, *, is_rehearsal: bool = False
    ) -> None:
        self._compile = compile_code
        self._on_limit = on_limit
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        del sys.argv[0]
        self.file = sys.argv[0] = os.path.abspath(sys.argv[0])
        self._launcher = sys.modules["__main__"]  # its code is still running
        self._main = sys.modules["__main__"] = ModuleType("__main__")
        self._shell = Shell(vars(self._main), self._run_file, on_limit, is_rehearsal=is_rehearsal)
        setattr(builtins, SHELL, self._shell)
        jupyter_shims.prepare(os.path.dirname(self.file), self._shell)

    def run_main(self) -> None:
        self._run_notebook(self.file)

    def _run_file(self, file: str, namespace: dict[str, Any]) -> None:
        if is_notebook(file):
            try:
                joining.load(file)
            except MisuseError as error:
                raise OSError(error) from None
            self._run_notebook(file)
            return
        with open(file, "rb") as source:
            code = self._compile(source.read(), file, 0)
        exec(code, namespace)

    def _run_notebook(self, file: str) -> None:
        sections = [section for section in joining.load(file).sections if section.cell.text.strip()]
        for section in sections:
            try:
                if "skip-execution" not in section.cell.tags:
                    self._run_cell(section, file)
            except SystemExit as leaving:
                if not leaving.code and section is not sections[-1]:
                    self._on_limit(LimitKind.EXIT, f"cell {section.cell.number}")
                raise
            except Exception as error:
                if "raises-exception" not in section.cell.tags:
                    raise
                tracebacks.show(error)

    def _run_cell(self, section: Section, file: str) -> None:
        self._shell.execution_count += 1
        code = self._compile_cell(section, file)
        with contextlib.ExitStack() as wrappers:
            for name, arguments in section.python.wrappers:
                wrappers.enter_context(self._shell.around_cell(name, arguments))
            result = eval(code, vars(self._main))
            if code.co_flags & inspect.CO_COROUTINE:
                self._event_loop.run_until_complete(result)
        jupyter_shims.close_figures()

    @functools.cached_property
    def _event_loop(self) -> Any:
        import asyncio

        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        return loop

    def _compile_cell(self, section: Section, file: str) -> CodeType:
        lines = section.python.lines
        source = "\n" * section.lines_before + "\n".join(lines) + "\n"
        try:
            tree = ast.parse(source, file)
            _show_last_value(tree, section)
            code = self._compile(tree, file, self._flags)
        except (SyntaxError, ValueError) as error:  # the latter is for a null byte, or half a surrogate pair
            raise _placed(error, section, file) from None
        self._flags |= code.co_flags & _FUTURE_FLAGS
        jupyter_shims.stand_in_for_colab(tree, self._on_limit)
        return code


def _placed(error: SyntaxError | ValueError, section: Section, file: str) -> SyntaxError:
    """The same error, with the cell's text: Python takes it from the file, which is JSON."""
    lines = section.python.lines
    kind, message = (type(error), error.msg) if isinstance(error, SyntaxError) else (SyntaxError, str(error))
    line = min(max((getattr(error, "lineno", None) or 0) - section.lines_before, 1), len(lines))
    # Such as "expected an indented block after 'for' statement on line 57".
    message = re.sub(r"(?<=(?:on|at) line )\d+", lambda found: str(int(found[0]) - section.lines_before), message)
    return kind(message, (file, section.lines_before + line, getattr(error, "offset", None), lines[line - 1]))


def _show_last_value(tree: ast.Module, section: Section) -> None:
    last = tree.body[-1] if tree.body else None
    if not isinstance(last, ast.Expr):
        return
    rest = section.python.lines[(last.end_lineno or 0) - section.lines_before - 1].encode()[last.end_col_offset :]
    if not rest.lstrip().startswith(b";"):
        show = ast.Attribute(ast.Name(SHELL, ast.Load()), "show_result", ast.Load())
        for node in (show, show.value):  # a call is attributed to the line where its name ends
            node.lineno = node.end_lineno = last.lineno
            node.col_offset = node.end_col_offset = last.col_offset
        last.value = ast.copy_location(ast.Call(show, [last.value], []), last)
