"""Runs the user's code through `rewrite`: a script, a module or a notebook, and the modules that it imports.

The script gets the `__main__`, `sys.argv` and `sys.path[0]` that Python gives it, because Python still starts it: only
the step that reads and compiles the file is replaced.
"""

import ast
import os
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

from ..._core.facts.limits import LimitKind
from ..._core.patching import assign, replace
from ..._core.source import notebook
from ..._core.tracebacks import hide_our_frames
from ..probe import frames
from ..probe.failures.exit_hooks import ExitHooks, OnFailure
from ..probe.loops.rewrite import EditTree, compile_rewritten

RELAYS_ERRORS = True  # see _core/patching.py


class ScriptRunner:
    def __init__(self, on_failure: OnFailure, on_end: Callable[[], None]) -> None:
        self._exit_hooks = ExitHooks(on_failure, on_end)
        self.edit_tree: EditTree | None = None  # applied to each of the user's modules
        self.edit_last: EditTree | None = None  # likewise, once it has been rewritten
        self.start_main: Callable[[Callable[[], None]], None] = lambda main: main()
        self.on_limit: Callable[[LimitKind, str], None] = lambda _kind, _name: (
            None
        )  # hears what a notebook's runner skips

    def install(self) -> None:
        self._rewrite_imports()
        if notebook.being_run():
            import runpy

            assign(runpy, "_run_module_as_main", self._run_notebook)
        elif sys.argv[:1] == ["-m"]:
            import runpy

            replace(runpy, "_run_module_as_main", self._run_main)
        elif sys.argv and sys.argv[0].endswith(".py") and os.path.isfile(sys.argv[0]):
            sys.path_hooks.insert(0, self._claim_script)
        self._exit_hooks.install()

    def _compile(self, file: str) -> CodeType:
        with open(file, "rb") as source:
            return self._compile_source(source.read(), file, 0)

    def _compile_source(self, source: bytes | str | ast.Module, file: str, flags: int) -> CodeType:
        frames.is_users[file] = True
        return compile_rewritten(source, file, flags, edit=self.edit_tree, edit_last=self.edit_last)

    def _run_notebook(self, *_arguments: Any) -> None:
        from ..notebook.running import Runner

        self._run_main(Runner(self._compile_source, self.on_limit, is_rehearsal=True).run_main)

    def _rewrite_imports(self) -> None:
        """The user's modules neither come from the bytecode cache nor go into it.

        Only the base class's compiling is replaced, so that a loader of the job's own still reads and edits the source.
        """
        get_code, source_to_code = SourceFileLoader.get_code, SourceFileLoader.source_to_code

        def get_uncached_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            file = loader.get_filename(name)
            if frames.is_users[file]:
                return loader.source_to_code(loader.get_data(file), file)
            return get_code(loader, name)

        def source_to_rewritten_code(loader: SourceFileLoader, data: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(path, str) and frames.is_users[path]:
                return self._compile_source(data, path, 0)
            return source_to_code(loader, data, path, *args, **kwargs)

        assign(SourceFileLoader, "get_code", get_uncached_code)
        assign(SourceFileLoader, "source_to_code", source_to_rewritten_code)

    def _claim_script(self, path: str) -> Any:
        """Python asks the path hooks whether its script is an archive. If one says so, it leaves the rest to runpy."""
        if not os.path.isfile(path) or not os.path.samefile(path, sys.argv[0]):
            raise ImportError
        import runpy

        sys.path_hooks.remove(self._claim_script)

        def run_script(*_arguments: Any) -> None:
            undo()
            del sys.path_importer_cache[path], sys.path[0]
            if not getattr(sys.flags, "safe_path", False):
                sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
            namespace = vars(sys.modules["__main__"])
            namespace.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
            self._run_main(lambda: exec(self._compile(path), namespace))

        undo = assign(runpy, "_run_module_as_main", run_script)
        return self

    def _run_main(self, run: Callable[..., Any], *arguments: Any) -> None:
        self.start_main(lambda: self._run_to_the_end(run, *arguments))

    def _run_to_the_end(self, run: Callable[..., Any], *arguments: Any) -> None:
        """Hears of the exception before the job's own `excepthook`, and of `sys.exit`, which no hook does."""
        try:
            self._exit_hooks.run(run, *arguments)
        except Exception as error:
            hide_our_frames(error)
            sys.excepthook(type(error), error, error.__traceback__)
            raise SystemExit(1) from None
