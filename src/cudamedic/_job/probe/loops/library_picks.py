"""Gives a library's functions, once they are loaded, the hooks for picks that `rewrite` gives the user's."""

import ast
import gc
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from types import CodeType, FunctionType

from .pick_hooks import PickRewriter


def hook_picks(files: Collection[str]) -> None:
    """A function keeps its code if that is not what its source gives, as after an import hook."""
    hooked = {plain: code for file in files for plain, code in _versions(file)}
    if not hooked:
        return
    gc.unfreeze()  # or what a fork server or the job has frozen would not be listed
    for function in gc.get_objects():
        if type(function) is FunctionType and function.__code__.co_filename in files:
            function.__code__ = hooked.get((function.__code__.co_filename, function.__code__), function.__code__)


def _versions(file: str) -> Iterator[tuple[tuple[str, CodeType], CodeType]]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(Path(file).read_bytes(), file)
            plain = compile(tree, file, "exec", dont_inherit=True)
            tree = ast.fix_missing_locations(PickRewriter().visit(tree))
            hooked = compile(tree, file, "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError, RecursionError):
        return
    before, after = list(_within(plain)), list(_within(hooked))
    if [*map(_outline, before)] == [*map(_outline, after)]:
        yield from (((file, old), new) for old, new in zip(before, after, strict=True) if old != new)


def _within(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _within(constant)


def _outline(code: CodeType) -> tuple[str, int, tuple[str, ...]]:
    return code.co_name, code.co_firstlineno, code.co_freevars
