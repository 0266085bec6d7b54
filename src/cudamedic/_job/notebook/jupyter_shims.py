"""Gives a notebook what it takes for granted in Jupyter or Colab: its folder, `display`, plots and progress bars.

Libraries are not told that they are in a notebook, so they print as they do in a terminal.
"""

import ast
import builtins
import io
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from ..._core.facts.limits import LimitKind
from ..._core.import_hooks import when_imported
from ..._core.patching import assign
from ..._core.source import syntax
from .stand_ins import Inert, InertPackage

_COLAB = "google.colab"


def prepare(folder: str, shell: object) -> None:
    os.chdir(folder)
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    # As IPython has it: the current folder, wherever `%cd` takes it, after the standard library.
    packages = (index for index, entry in enumerate(sys.path) if entry.endswith(("site-packages", "dist-packages")))
    sys.path.insert(next(packages, 0), "")

    if isinstance(sys.stdout, io.TextIOWrapper):  # a kernel prints any text, whatever the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.ps1 = "In : "  # by which Lightning knows to fork its ranks, since it has no script to start again
    os.environ["MPLBACKEND"] = "agg"
    warnings.filterwarnings("ignore", "FigureCanvasAgg is non-interactive")
    vars(builtins)["display"] = display
    displaying = {"display": display, "clear_output": _nothing}
    members: dict[str, dict[str, Any]] = {
        "IPython": {"get_ipython": lambda: None, "version_info": (0, 0), "__version__": "0.0"},
        "IPython.display": displaying,
    }
    sys.meta_path.append(InertPackage("IPython", members))
    when_imported("IPython", lambda ipython: _lend_shell(ipython, shell))
    when_imported("IPython.display", lambda module: assign(module, "clear_output", _nothing))
    when_imported("tqdm.notebook", _use_text_bars)


def display(*values: object, **_options: object) -> Inert:
    for value in values:
        print(repr(value))
    return Inert()


def _nothing(*_arguments: object, **_keywords: object) -> None:
    """Earlier output stays on the screen."""


def _lend_shell(ipython: Any, shell: object) -> None:
    original = ipython.get_ipython

    def get_ipython() -> object:
        return shell if syntax.is_users_file(sys._getframe(1).f_code.co_filename) else original()

    assign(ipython, "get_ipython", get_ipython)


def _use_text_bars(module: Any) -> None:
    class tqdm(sys.modules["tqdm.std"].tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, display: bool = True, ncols: object = None, **keywords: Any) -> None:
            super().__init__(*arguments, **keywords)

    assign(module, "tqdm", tqdm)
    assign(module, "tqdm_notebook", tqdm)


def stand_in_for_colab(cell: ast.Module, on_limit: Callable[[LimitKind, str], None]) -> None:
    """Only for a cell that imports it outright. One that tries to, or asks first, must learn that this is not Colab."""
    imports = (ast.unparse(node) for node in cell.body if isinstance(node, (ast.Import, ast.ImportFrom)))
    if _COLAB in sys.modules or not any(_COLAB in text or text == "from google import colab" for text in imports):
        return

    def upload(*_arguments: object, **_keywords: object) -> dict[str, bytes]:
        on_limit(LimitKind.COLAB, "files.upload")
        return {}

    def get_secret(name: str) -> str | None:
        if name not in os.environ:
            on_limit(LimitKind.COLAB, f"userdata.get({name!r})")
        return os.environ.get(name)

    members: dict[str, dict[str, Any]] = {
        f"{_COLAB}.drive": {"mount": lambda *_arguments, **_keywords: on_limit(LimitKind.DRIVE, "drive.mount")},
        f"{_COLAB}.files": {"upload": upload},
        f"{_COLAB}.userdata": {"get": get_secret},
    }
    sys.meta_path.append(InertPackage(_COLAB, members))


def close_figures() -> None:
    """As the inline backend does after each cell."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
