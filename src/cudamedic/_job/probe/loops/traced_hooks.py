"""What Dynamo finds in place of the hooks when it traces rewritten code, so that it makes the graphs of the job's own.

A frame that it gives up on, such as one with a graph break in a loop, runs with the real hooks.
"""

import builtins
import itertools
from collections.abc import Callable
from typing import Any

import torch

from . import untaken_branches
from .hook_calls import HOOKS

RELAYS_ERRORS = True  # see _core/patching.py


def _take(site: tuple[str, int]) -> None:
    untaken_branches.taken.add(site)


def _varied(*args: Any) -> Any:
    return getattr(builtins, HOOKS).varied(*args)


class TracedHooks:
    tracker = picks = None
    take = staticmethod(torch.compiler.assume_constant_result(_take))  # so it runs as it is traced
    varied = staticmethod(torch.compiler.assume_constant_result(_varied))

    @staticmethod
    def each(_site: Any, items: Any) -> Any:
        return items

    @staticmethod
    def each_numbered(_site: Any, number: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return number(*args, **kwargs)

    @staticmethod
    def cut_short(function: Callable[..., Any], /, *args: Any) -> Any:
        return function(*args)

    @staticmethod
    def repeat(_site: Any) -> Any:
        return itertools.repeat(())

    @staticmethod
    def made(value: Any) -> Any:
        return value

    indexed = calling = made

    @staticmethod
    def seen(_number: int, value: Any) -> Any:
        return value

    @staticmethod
    def swallowed(_is_last_resort: bool) -> None:
        pass
