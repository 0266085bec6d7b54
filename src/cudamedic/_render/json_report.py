"""The JSON report. docs/report.md describes it; fields may be added, but never renamed or removed."""

import dataclasses
import json
import re
from typing import Any

from .._core.facts import Place
from .._core.findings import SCHEMA, Report
from .._core.wording import short_path

_NUMBERS = re.compile(r"\[\n[\d,\s]+\]")  # such a list takes one line


def to_json(report: Report) -> str:
    text = json.dumps({"schema": SCHEMA, **_plain(report)}, indent=2)
    return _NUMBERS.sub(lambda match: json.dumps(json.loads(match[0])), text) + "\n"


def _plain(value: Any) -> Any:
    if isinstance(value, Place):
        cell = {} if value.cell is None else {"cell": value.cell}
        return {"file": short_path(value.file), **cell, "line": value.shown_line, "source": value.source}
    if dataclasses.is_dataclass(value):
        pairs = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return {f.name: _plain(item) for f, item in pairs if item is not None or "omit_if_none" not in f.metadata}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value
