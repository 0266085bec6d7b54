"""Reads files that may be logs or saved reports."""

from collections.abc import Iterable

from ..._core.errors import MisuseError
from ..._core.findings import Report
from ..._core.results.inputs import Inputs
from . import saved_reports, sources
from .reading import Reader


def read_inputs(given: Iterable[sources.Source] = (), *, text: str | None = None) -> Inputs:
    """From paths, binary streams, or `text`. Raises MisuseError if one cannot be read, or if all are empty."""
    reader = Reader()
    texts = [(sources.name_of(source), sources.text_of(source, reader.gaps)) for source in given]
    if text is not None:
        texts.append(("text", sources.in_blocks(text)))
    reports: list[tuple[str, Report]] = []
    logs: list[str] = []
    empty: list[str] = []
    for name, blocks in texts:
        head, blocks = sources.with_head(blocks)
        if saved_reports.looks_like_report(head):
            reports += [(name, report) for report in saved_reports.from_blocks(name, blocks)]
        else:
            reader.read(sources.documents(name, blocks))
            (logs if head.strip() else empty).append(name)
    if not reports and not reader.has_text:
        raise MisuseError(f"{texts[0][0] if len(texts) == 1 else 'the input'} is empty: there is no log to explain")
    return Inputs(reader.finish() if reader.has_text else None, tuple(logs), tuple(reports), tuple(empty))
