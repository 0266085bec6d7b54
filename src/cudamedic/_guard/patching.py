"""Replaces functions in libraries that the job imports. A name that a library's version lacks is skipped."""

import functools
from collections.abc import Callable
from typing import Any

from .._core.import_hooks import when_imported

Function = Callable[..., Any]

BLAME = "cudamedic_refusal"  # a replacement sets this attribute on an exception that is the guard's doing


def replace(owner: Any, dotted_name: str, wrap: Callable[[Function], Function]) -> None:
    *parents, name = dotted_name.split(".")
    for parent in parents:
        owner = getattr(owner, parent, None)
    if (original := getattr(owner, name, None)) is not None:
        setattr(owner, name, functools.wraps(original)(wrap(original)))


def replace_on_import(module: str, dotted_name: str, wrap: Callable[[Function], Function]) -> None:
    when_imported(module, lambda imported: replace(imported, dotted_name, wrap))


def arguments_by_name(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments that were given, however they were passed."""
    return dict(zip(positional_names(function), args, strict=False)) | kwargs


def positional_names(function: Function) -> list[str]:
    import inspect

    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
