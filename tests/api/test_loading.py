"""Saved reports open whole, for ever; anything else gets one line."""

import dataclasses
import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cudamedic

SAVED = Path(__file__).parent / "reports"
FILES = sorted(SAVED.glob("*/*.json"))
REHEARSAL = SAVED / "schema-1" / "rehearse-fail.json"
each_file = pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.name}")


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


@each_file
def test_every_value_reaches_the_typed_report(file):
    rebuilt = dataclasses.replace(cudamedic.load_report(file))  # a copy is written from its fields alone
    written = dict(leaves(json.loads(rebuilt.to_json())))
    saved = dict(leaves(json.loads(file.read_text())))
    assert {path: written.get(path, "lost") for path in saved} == saved


@each_file
def test_it_prints_and_is_saved_as_it_was(file, tmp_path):
    report = cudamedic.load_report(file)
    assert str(report).endswith(report.summary)
    assert report._repr_mimebundle_(include=None, exclude=None) == {"text/plain": str(report)}
    report.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == file.read_text()
    report.save(tmp_path / "page.html")
    assert "<!doctype html>" in (tmp_path / "page.html").read_text()


def test_the_fields_are_typed():
    fit = cudamedic.load_report(SAVED / "schema-1" / "fit.json")
    assert isinstance(fit, cudamedic.FitReport)
    assert fit.fits == {"batch_size": fit.curves[0].largest}
    (finding,) = cudamedic.load_report(REHEARSAL).findings
    assert isinstance(finding, cudamedic.Finding)
    assert finding.location == cudamedic.Place(finding.location.file, 25, "shop_vectors = self.shop_embedding(shops)")


def test_what_a_later_release_adds_is_kept(tmp_path):
    document = json.loads(REHEARSAL.read_text()) | {"command": "profile", "cost": {"euros": 1.5}}
    document["findings"][0] |= {"cause": "not-yet-known", "score": None}
    document["findings"][0]["location"] |= {"cell": 3, "column": 8}
    (tmp_path / "new.json").write_text(json.dumps(document))
    report = cudamedic.load_report(tmp_path / "new.json")
    assert json.loads(report.to_json()) == document
    assert report.findings[0].location.cell == 3


@pytest.mark.parametrize(
    "disguise",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: gzip.compress(text.encode()),
        lambda text: json.dumps(json.loads(text), sort_keys=True, separators=(",", ":")).encode(),
    ],
    ids=["powershell", "bom", "gzip", "sorted"],
)
def test_a_report_that_other_tools_have_handled_is_the_same(disguise, tmp_path):
    file = tmp_path / "report"
    file.write_bytes(disguise(REHEARSAL.read_text()))
    assert cudamedic.load_report(file) == cudamedic.load_report(REHEARSAL)
    assert cudamedic.explain(file).findings[0].origin.line == 45


@pytest.mark.parametrize(
    ("text", "reason", "is_a_log"),
    [
        ("", "it is empty", False),
        ("Traceback (most recent call last):", "it is not JSON", True),
        ('{"lr": 0.1}', "not a cudamedic report", True),
        ("[" * 100_000, "not a cudamedic report", True),
        ('{\n  "schema": 2,\n  "results": []\n}', "has schema 2, and this cudamedic reads up to 1", False),
        ('{\n  "schema": 1,\n  "comm', "cut off", False),
        ('{"schema": 1, "command": "env"}', "`verdict` is missing", False),
        (
            REHEARSAL.read_text().replace('"line": 25', '"line": "25"', 1),
            "`findings[0].location.line` has a value",
            False,
        ),
        (REHEARSAL.read_text().replace('"fail"', '"failed"'), "`verdict` has a value that it cannot", False),
    ],
    ids=range(9),
)
def test_anything_else_gets_one_line(text, reason, is_a_log, tmp_path):
    file = tmp_path / "a.json"
    file.write_text(text)
    with pytest.raises(cudamedic.MisuseError) as refusal:
        cudamedic.load_report(file)
    assert reason in str(refusal.value)
    assert "\n" not in str(refusal.value)
    if not is_a_log:
        with pytest.raises(cudamedic.MisuseError):
            cudamedic.explain(file)


PLACES = [
    (file, path[:length])
    for file in FILES
    for path, _ in leaves(json.loads(file.read_text()))
    for length in range(1, len(path) + 1)
    if not any(isinstance(step, int) and step for step in path)
]
ODD_VALUES = [None, True, -1, 0, 10**400, float("nan"), 1.5, "", "\x1b[2J\ud800", [], [[]], {}, {"a": 1}]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(sorted(set(PLACES), key=str)), st.sampled_from(ODD_VALUES))
def test_a_damaged_report_is_shown_or_refused(place, value):
    file, (*path, last) = place
    parent = document = json.loads(file.read_text())
    for step in path:
        parent = parent[step]
    parent[last] = value
    try:
        assert "\x1b" not in str(cudamedic.explain(text=json.dumps(document, indent=2)))
    except cudamedic.MisuseError as refusal:
        assert "\n" not in str(refusal)
