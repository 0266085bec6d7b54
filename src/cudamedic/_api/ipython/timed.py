"""Gives the body of a `%%time` cell a name and lines of its own.

IPython compiles every such body as `<timed exec>` and keeps no source, so a training loop there would have no place.
"""

import ast
import sys
import traceback
from typing import Any

from ..._core.source.notebook import live_cells

_NAMELESS = ("<timed exec>", "<timed eval>")


class TimedCells:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._compiler_class: Any = type(shell.compile)

    def start(self) -> None:
        compile_code, transform = self._compiler_class.__call__, self._shell.transform_cell

        def __call__(compiler: Any, tree: Any, file: str, *arguments: Any, **keywords: Any) -> Any:
            body = sys._getframe(1).f_locals.get("cell") if file in _NAMELESS else None  # `%time` has none
            if isinstance(body, str) and isinstance(tree, ast.AST):
                blank_lines = body[: len(body) - len(body.lstrip())].count("\n")  # which IPython drops
                source = "# %%time\n" + "\n" * blank_lines + transform(body)
                file = compiler.cache(source, _running_cell(), raw_code=source)
                ast.increment_lineno(tree, 1 + blank_lines)
            return compile_code(compiler, tree, file, *arguments, **keywords)

        self._shell.compile.__class__ = type("Compiler", (self._compiler_class,), {"__call__": __call__})

    def stop(self) -> None:
        self._shell.compile.__class__ = self._compiler_class


def _running_cell() -> int:
    numbers = (live_cells.number_of(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(sys._getframe()))
    return next(filter(None, numbers), 0)
