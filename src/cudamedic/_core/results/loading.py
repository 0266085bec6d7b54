"""Opens saved JSON reports. They come from other machines and other releases, so every value's type is checked.

A field that a report lacks takes its default: a field that is added to a report's classes must have one. A field that
this release does not know is kept in the saved text, which `Report.to_json` gives back.
"""

import dataclasses
import functools
import importlib
import json
import re
import types
import typing
from collections.abc import Iterable
from typing import Any

from ..errors import MisuseError
from ..findings import Report
from ..sizes import MIB, format_size
from .json_report import SCHEMA

_MAX_BYTES = 32 * MIB
_LARGEST_NUMBER = 1e30
# Loaded on demand: explaining a log must not need what these commands do.
_CLASSES = {
    "fit": (".fit", "FitReport"),
    "env": ("..._diagnose.machine.verdict", "MachineReport"),
    "fix": (".fix", "FixReport"),
}
_OPENING = re.compile(r'\s*\{(\s*\n\s*"schema"|\s*"schema"\s*:\s*\d+\s*,\s*"command")')
_KEY = re.compile(r'"(schema|command|verdict|findings|not_checked)"\s*:')
_SPACE = re.compile(r"\s*")
_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}
_hints = functools.cache(typing.get_type_hints)


class _DamageError(Exception):
    pass


def looks_like_report(head: str) -> bool:
    """Whether a text that starts so is one, even cut off or with its keys sorted. A log of JSON lines is not."""
    keys = set(_KEY.findall(head)) if head.lstrip().startswith(("{", "[")) else set()
    is_json = re.match(r'\s*(\[\s*)?\{\s*"', head)
    return bool(_OPENING.match(head) or (is_json and "findings" in keys and len(keys) > 1))


def from_blocks(name: str, blocks: Iterable[str]) -> list[Report]:
    """One report, or several that were written one after the other. Raises MisuseError for anything else."""
    parts, size = [], 0
    for block in blocks:
        parts.append(block)
        size += len(block)
        if size > _MAX_BYTES:
            raise MisuseError(f"{name} is too large for a report: the limit is {format_size(_MAX_BYTES)}")
    text = "".join(parts)
    if not text.lstrip().startswith(("{", "[")):
        reason = "it is not JSON" if text.strip() else "it is empty"
        raise MisuseError(f"{name} is not a cudamedic report: {reason}")
    reports, decoder, end = [], json.JSONDecoder(), 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise MisuseError(f"{name} is cut off, or is not JSON: {error.msg} at line {error.lineno}") from None
        except (ValueError, RecursionError):
            raise MisuseError(f"{name} is not a cudamedic report: it holds an endless number or nesting") from None
        reports.append(_report(name, document, text[start:end] + "\n"))
    return reports


def _report(name: str, document: Any, text: str) -> Report:
    schema = document.get("schema") if isinstance(document, dict) else None
    if type(schema) is not int or schema < 1:
        raise MisuseError(f"{name} is not a cudamedic report, which is an object with a `schema` number")
    if schema > SCHEMA:
        raise MisuseError(f"{name} has schema {schema}, and this cudamedic reads up to {SCHEMA}: upgrade it")
    module, class_name = _CLASSES.get(str(document.get("command")), ("..findings", "Report"))
    try:
        report = _restore(getattr(importlib.import_module(module, __package__), class_name), document, "")
    except _DamageError as error:
        raise MisuseError(f"{name} is a damaged report: {error}") from None
    vars(report)["_saved_json"] = text.replace("\r\n", "\n")  # no field, so that a changed copy does not inherit it
    return report


def _restore(kind: Any, value: Any, path: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None and types.NoneType in arguments else _restore(arguments[0], value, path)
    if origin is typing.Literal:
        _expect(value in arguments, path, f"one of {', '.join(map(str, arguments))}")
    elif origin is tuple:
        _expect(isinstance(value, list), path, "a list")
        kinds = [arguments[0]] * len(value) if arguments[-1] is Ellipsis else arguments
        _expect(len(kinds) == len(value), path, f"a list of {len(kinds)}")
        return tuple(_restore(kinds[index], item, f"{path}[{index}]") for index, item in enumerate(value))
    elif origin is dict:
        _expect(isinstance(value, dict), path, "an object")
        return {key: _restore(arguments[1], item, f"{path}[{key[:40]!r}]") for key, item in value.items()}
    elif dataclasses.is_dataclass(kind):
        _expect(isinstance(value, dict), path, "an object")
        return _restore_object(kind, value, f"{path}." if path else "")
    else:
        _expect(type(value) is kind or (kind is float and type(value) is int), path, _NAMES[kind])
        _expect(kind is str or abs(value) < _LARGEST_NUMBER, path, "a number of a sane size")
    return value


def _restore_object(kind: Any, given: dict[str, Any], prefix: str) -> Any:
    values = {}
    for field in dataclasses.fields(kind):
        if field.name in given:
            values[field.name] = _restore(_hints(kind)[field.name], given[field.name], prefix + field.name)
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise _DamageError(f"`{prefix}{field.name}` is missing")
    return kind(**values)


def _expect(holds: bool, path: str, wanted: str) -> None:
    if not holds:
        raise _DamageError(f"`{path}` should be {wanted}")
