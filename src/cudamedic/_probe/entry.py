"""Runs the user's code through `rewrite`, and hears how each process, and each thread, ends.

The script gets the `__main__`, `sys.argv` and `sys.path[0]` that Python gives it, because Python still starts it: only
the step that reads and compiles the file is replaced.
"""

import ast
import atexit
import functools
import os
import sys
import threading
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

from .. import _notebooks
from .._imports import when_imported
from .._tracebacks import hide_our_frames
from . import frames
from .rewrite import EditTree, compile_rewritten

# Called with the exception, and with whether it ended only a thread.
OnFailure = Callable[[BaseException, bool], None]


class Entry:
    def __init__(self, on_failure: OnFailure, on_end: Callable[[], None], *, cuts_loops: bool) -> None:
        self._on_failure = on_failure
        self._on_end = on_end
        self._cuts_loops = cuts_loops
        self.edit_tree: EditTree | None = None  # applied to each of the user's modules
        self.edit_last: EditTree | None = None  # likewise, once it has been rewritten
        self.start_main: Callable[[Callable[[], None]], None] = lambda main: main()
        self.on_limit: Callable[[str, str], None] = lambda _kind, _name: None  # hears what a notebook's runner skips

    def install(self) -> None:
        self._rewrite_imports()
        if _notebooks.being_run():
            import runpy

            runpy._run_module_as_main = self._run_notebook  # type: ignore[attr-defined]
        elif sys.argv[:1] == ["-m"]:
            import runpy

            run_module = runpy._run_module_as_main  # type: ignore[attr-defined]
            runpy._run_module_as_main = functools.partial(self._run_main, run_module)  # type: ignore[attr-defined]
        elif sys.argv and sys.argv[0].endswith(".py") and os.path.isfile(sys.argv[0]):
            sys.path_hooks.insert(0, self._claim_script)
        self._watch_hook(sys, "excepthook", lambda _kind, error, _traceback: self._on_failure(error, False))
        self._watch_hook(threading, "excepthook", lambda event: self._on_failure(event.exc_value, True))
        when_imported("multiprocessing.process", self._watch_children)
        atexit.register(self._on_end)
        self._watch_hook(os, "_exit", lambda _code: self._on_end())

    def _compile(self, file: str) -> CodeType:
        with open(file, "rb") as source:
            return self._compile_source(source.read(), file, 0)

    def _compile_source(self, source: bytes | ast.Module, file: str, flags: int) -> CodeType:
        frames.is_users[file] = True
        return compile_rewritten(
            source, file, flags, cuts_loops=self._cuts_loops, edit=self.edit_tree, edit_last=self.edit_last
        )

    def _run_notebook(self, *_arguments: Any) -> None:
        from .._notebooks.running import Runner

        self._run_main(Runner(self._compile_source, self.on_limit, is_rehearsal=True).run_main)

    def _rewrite_imports(self) -> None:
        """The user's modules neither come from the bytecode cache nor go into it."""
        get_code = SourceFileLoader.get_code

        def get_rewritten_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            file = loader.get_filename(name)
            return self._compile(file) if frames.is_users[file] else get_code(loader, name)

        SourceFileLoader.get_code = get_rewritten_code  # type: ignore[method-assign, assignment]

    def _claim_script(self, path: str) -> Any:
        """Python asks the path hooks whether its script is an archive. If one says so, it leaves the rest to runpy."""
        if not os.path.isfile(path) or not os.path.samefile(path, sys.argv[0]):
            raise ImportError
        import runpy

        sys.path_hooks.remove(self._claim_script)
        run_module = runpy._run_module_as_main  # type: ignore[attr-defined]

        def run_script(*_arguments: Any) -> None:
            runpy._run_module_as_main = run_module  # type: ignore[attr-defined]
            del sys.path_importer_cache[path], sys.path[0]
            if not getattr(sys.flags, "safe_path", False):
                sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
            namespace = vars(sys.modules["__main__"])
            namespace.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
            self._run_main(lambda: exec(self._compile(path), namespace))

        runpy._run_module_as_main = run_script  # type: ignore[attr-defined]
        return self

    def _run_main(self, run: Callable[..., Any], *arguments: Any) -> None:
        self.start_main(lambda: self._run_to_the_end(run, *arguments))

    def _run_to_the_end(self, run: Callable[..., Any], *arguments: Any) -> None:
        """Hears of the exception before the job's own `excepthook`, and of `sys.exit`, which no hook does."""
        try:
            self._run(run, *arguments)
        except Exception as error:
            hide_our_frames(error)
            sys.excepthook(type(error), error, error.__traceback__)
            raise SystemExit(1) from None

    def _run(self, run: Callable[..., Any], *arguments: Any) -> None:
        try:
            run(*arguments)
        except BaseException as error:
            self._on_failure(error, False)
            raise

    def _watch_children(self, module: Any) -> None:
        """A child of multiprocessing prints its own exception, and calls no hook."""
        bootstrap = module.BaseProcess._bootstrap

        def watched_bootstrap(process: Any, *args: Any, **kwargs: Any) -> Any:
            process.run = functools.partial(self._run, process.run)
            return bootstrap(process, *args, **kwargs)

        module.BaseProcess._bootstrap = watched_bootstrap

    @staticmethod
    def _watch_hook(owner: Any, name: str, callback: Callable[..., None]) -> None:
        original = getattr(owner, name)

        def hook(*arguments: Any) -> None:
            callback(*arguments)
            original(*arguments)

        setattr(owner, name, hook)
