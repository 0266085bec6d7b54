"""Does what IPython's magics do, for a notebook that runs outside a kernel. It is also what `get_ipython()` gives.

A magic that is not known here is skipped, and that is reported.
"""

import contextlib
import errno
import functools
import importlib
import importlib.util
import io
import itertools
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

from ..._core.facts.limits import LimitKind
from ..._core.source.notebook import is_notebook
from . import commands
from .stand_ins import Inert

# These change only what Jupyter shows, or how it is edited and debugged.
_COSMETIC = {
    *("aimport", "autoreload", "autosave", "clear", "colors", "config", "debug", "gui", "hist", "history", "load_ext"),
    *("lsmagic", "matplotlib", "pdb", "pdef", "pdoc", "pinfo", "pinfo2", "pprint", "precision", "psource", "pycat"),
    *("reload_ext", "tb", "tensorboard", "unload_ext", "watermark", "who", "whos", "xmode"),
    *("html", "HTML", "javascript", "js", "latex", "markdown", "svg", "SVG"),
}
_PROGRAMS = {"cat", "conda", "cp", "ls", "mamba", "micromamba", "mkdir", "mv", "rm", "rmdir", "uv"}
_SHELLS = {"bash", "sh", "zsh"}
_MAX_RESULT_CHARACTERS = 10_000


class Shell:
    def __init__(
        self,
        namespace: dict[str, Any],
        run_file: Callable[[str, dict[str, Any]], None],
        on_limit: Callable[[LimitKind, str], None],
        *,
        is_rehearsal: bool,
    ) -> None:
        self.user_ns = namespace
        self.execution_count = 0
        self._run_file = run_file
        self._on_limit = on_limit
        self._is_rehearsal = is_rehearsal
        self._folders: list[str] = []  # those that `%cd` has left
        self._results: dict[int, Any] = {}
        self._line_magics: dict[str, Callable[[str], Any]] = {
            **dict.fromkeys(("cd", "pushd"), self._change_folder),
            **dict.fromkeys(("env", "set_env"), _environment),
            **dict.fromkeys(("sx", "system"), lambda line: self._command(line, captures=True)),
            "pip": lambda line: self._command(f"{shlex.quote(sys.executable)} -m pip {line}"),
            "popd": lambda _line: self._change_folder("-"),
            "pwd": lambda _line: os.getcwd(),
            "pylab": lambda _line: exec("import matplotlib, numpy, pylab; from pylab import *", namespace),
            "reset": self._reset,
            "run": self._run,
            "xdel": self._delete,
        }
        self._reset("")

    def __getattr__(self, name: str) -> Any:
        """The rest of IPython's shell, such as its events and its settings."""
        if name.startswith("_"):
            raise AttributeError(name)
        return Inert()

    def system(self, command: str) -> None:
        self._command(commands.expand(command, sys._getframe(1)))

    def getoutput(self, command: str) -> commands.ShellOutput | None:
        return self._command(commands.expand(command, sys._getframe(1)), captures=True)

    def magic(self, line: str) -> Any:
        name, _, arguments = line.lstrip("%").partition(" ")
        return self.run_line_magic(name, arguments)

    def run_line_magic(self, name: str, line: str) -> Any:
        line = commands.expand(line, sys._getframe(1)).strip()
        if name in self._line_magics:
            return self._line_magics[name](line)
        if name in _PROGRAMS:
            return self._command(f"{name} {line}")
        if name not in _COSMETIC:
            self._on_limit(LimitKind.MAGIC, f"%{name}")
        return None

    def run_cell_magic(self, name: str, line: str, body: str) -> None:
        words = [word for word in _words(commands.expand(line, sys._getframe(1))) if word != "--no-raise-error"]
        if name == "script" and words:
            name, *words = words
            if name not in _SHELLS:
                commands.run(shlex.join([name, *words]), stdin=body)  # often `false`, to switch a cell off
                return
        if name in ("writefile", "file") and words:
            with open(os.path.expanduser(words[-1]), "a" if words[:-1] else "w", encoding="utf-8") as file:
                file.write(body)
            importlib.invalidate_caches()
        elif name in (*_SHELLS, "shell", "sx", "system", "!"):
            self._command(body, arguments=words[1:] if words[:1] == ["-s"] else [])
        elif name in ("python", "python3"):
            self._command(shlex.join([sys.executable, "-"]), stdin=body)
        elif name not in _COSMETIC:
            self._on_limit(LimitKind.MAGIC, f"%%{name}")

    @contextlib.contextmanager
    def around_cell(self, name: str, line: str) -> Iterator[None]:
        if name == "capture":
            with self._capturing(line.split()):
                yield
            return
        start = time.perf_counter()
        yield
        print(f"Wall time: {time.perf_counter() - start:.3g} s")

    @contextlib.contextmanager
    def _capturing(self, words: list[str]) -> Iterator[None]:
        stdout, stderr = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(sys.stdout if "--no-stdout" in words else stdout),
            contextlib.redirect_stderr(sys.stderr if "--no-stderr" in words else stderr),
        ):
            yield
        for name in filter(str.isidentifier, words):
            text = stdout.getvalue()
            self.user_ns[name] = SimpleNamespace(
                stdout=text, stderr=stderr.getvalue(), outputs=[], show=functools.partial(print, text, end="")
            )

    def show_result(self, value: Any) -> None:
        if value is None:
            return
        names = self.user_ns
        latest = next(reversed(self._results.values()), "")
        self._results[self.execution_count] = names[f"_{self.execution_count}"] = value
        if names.get("_", latest) is latest:  # or else it is the user's own variable
            names.update(zip(("_", "__", "___"), reversed(self._results.values()), strict=False))
        try:
            text = repr(value)
        except Exception as error:  # Jupyter goes on after it; but this may be where a failed kernel is first heard of
            if "CUDA" in str(error):
                raise
            text = f"<{type(value).__name__} cannot be shown: {error!r}>"
        print(text[:_MAX_RESULT_CHARACTERS] + ("..." if len(text) > _MAX_RESULT_CHARACTERS else ""))

    def _command(
        self, script: str, *, captures: bool = False, stdin: str | None = None, arguments: Sequence[str] = ()
    ) -> commands.ShellOutput | None:
        allowed = commands.without_changes(script, self._on_limit) if self._is_rehearsal else script
        settings = f"set -- {shlex.join(arguments)}\n" if arguments else ""
        exit_code, output = commands.run(settings + allowed, stdin=stdin, captures=captures)
        self.user_ns["_exit_code"] = exit_code
        if exit_code:
            self._on_limit(LimitKind.COMMAND, script.strip().partition("\n")[0])
        importlib.invalidate_caches()  # it may have fetched a module
        return output if captures else None

    def _change_folder(self, line: str) -> None:
        folder = " ".join(word for word in _words(line) if word != "-q") or "~"
        here = os.getcwd()
        try:
            os.chdir(self._folders.pop() if folder == "-" and self._folders else os.path.expanduser(folder))
        except OSError as error:  # IPython goes on too
            print(error, file=sys.stderr)
            self._on_limit(LimitKind.COMMAND, f"cd {folder}")
            return
        self._folders += [here] if folder != "-" else []

    def _reset(self, line: str) -> None:
        targets = [word for word in line.split() if not word.startswith("-")]
        if not targets:
            self.user_ns.clear()
            self.user_ns.update(vars(ModuleType("__main__")), get_ipython=lambda: self, Out=self._results, In=[""])
        if not targets or "out" in targets:
            for number in self._results:
                self.user_ns.pop(f"_{number}", None)
            self._results.clear()
            self.user_ns.update(_="", __="", ___="")

    def _delete(self, line: str) -> None:
        value = self.user_ns.pop(line.rpartition(" ")[2], None)
        holders: list[dict[Any, Any]] = [self.user_ns, self._results]
        for names in holders if value is not None else ():
            for name in [name for name, other in names.items() if other is value]:
                del names[name]

    def _run(self, line: str) -> None:
        """As a script, whose variables then become the notebook's."""
        words = _words(line)
        options = list(itertools.takewhile(lambda word: word.startswith("-"), words))
        name, *arguments = words[len(options) :] or [""]
        file = _module_file(name) if "-m" in options else _script_file(name)
        script = ModuleType("__main__")
        namespace = self.user_ns if "-i" in options or is_notebook(file) else vars(script)
        namespace.update({} if is_notebook(file) else {"__file__": file})
        if "-m" in options:
            namespace["__package__"] = name if file.endswith("__main__.py") else name.rpartition(".")[0]
        saved = sys.argv, sys.modules["__main__"]
        sys.argv = [file, *arguments]
        sys.path.insert(0, os.path.dirname(file))
        if namespace is not self.user_ns:
            sys.modules["__main__"] = script
        try:
            self._run_file(file, namespace)
        except SystemExit as leaving:
            if leaving.code:
                raise
        finally:
            sys.argv, sys.modules["__main__"] = saved
            with contextlib.suppress(ValueError):
                sys.path.remove(os.path.dirname(file))
        self.user_ns.update({key: value for key, value in namespace.items() if not key.startswith("__")})


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError:
        return line.split()


def _script_file(name: str) -> str:
    file = os.path.abspath(os.path.expanduser(name))
    if not os.path.isfile(file) and not os.path.isfile(f"{file}.py"):
        raise FileNotFoundError(errno.ENOENT, "%run found no such file", name)
    return file if os.path.isfile(file) else f"{file}.py"


def _module_file(name: str) -> str:
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return _module_file(f"{name}.__main__") if spec.submodule_search_locations else spec.origin


def _environment(line: str) -> str | None:
    """As in IPython, quotes and comments are part of the value."""
    name, *value = line.split("=" if "=" in line else None, 1) or [""]
    if not value:
        return os.environ.get(name)
    os.environ[name.strip()] = value[0].strip()
    return None
