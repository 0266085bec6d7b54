"""Reading .ipynb files as people have them, and editing them with their layout kept."""

import json

import pytest
from notebook_files import cell, document, write_notebook
from product import cudamedic

from cudamedic._collect.launch.target import parse_target
from cudamedic._core.errors import MisuseError
from cudamedic._core.source.notebook import joining, reading
from cudamedic._diagnose.edits import notebook as editing

FORMAT_3 = {
    "nbformat": 3,
    "metadata": {"name": ""},
    "worksheets": [
        {
            "cells": [
                {"cell_type": "heading", "level": 1, "source": ["Old"]},
                {"cell_type": "code", "input": ["x = 1\n", "y = 2"], "prompt_number": 4, "outputs": []},
            ]
        }
    ],
}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "is not a notebook: it is empty"),
        (b'{"cells": [\n', "is not a notebook: its JSON is broken at line 2"),
        (b'{"cells": [\n<<<<<<< HEAD\n', "is not a notebook: it has an unfinished merge at line 2"),
        (b"\n<!DOCTYPE html>", "is not a notebook: it is a web page"),
        (b"version https://git-lfs.github.com/spec/v1", "is not a notebook: it is a Git LFS pointer"),
        (b"\x89PNG", "is not a notebook: it is not JSON in UTF-8"),
        (b"[" * 100_000, "is not a notebook: it is not JSON in UTF-8"),
        ([1], "is not a notebook in format 3 or 4"),
        ({"cells": [{"cell_type": "code", "source": [1]}]}, "is not a notebook in format 3 or 4"),
        ({**FORMAT_3, "nbformat": 2}, "is not a notebook in format 3 or 4"),
        ({"cells": [], "metadata": {"kernelspec": {"language": "R"}}}, "is a notebook in R, and only Python"),
        (document(cell("text", "markdown"), ""), "has no code to run"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_run_gets_its_reason(tmp_path, monkeypatch, content, reason):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.ipynb").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(MisuseError, match=f"^a.ipynb {reason}"):
        parse_target(["a.ipynb"], None)


def test_a_huge_file_is_refused_unread_in_one_line(tmp_path):
    with write_notebook(tmp_path / "a.ipynb", "x = 1").open("ab") as file:
        file.truncate(reading.MAX_BYTES + 1)
    done = cudamedic("rehearse", "--gpu", "t4", "a.ipynb", cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "a.ipynb is over 256 MiB: clear its outputs" in done.stderr


def test_format_3_is_read():
    [only] = reading.code_cells("a.ipynb", json.dumps(FORMAT_3).encode())
    assert (only.number, only.lines, only.prompt, only.heading) == (2, ["x = 1", "y = 2"], 4, "Old")


def edit(data, old, new):
    notebook = joining.from_bytes("a.ipynb", data)
    source = "".join(notebook.lines)
    assert old in source
    return editing.edited_notebook(data, editing.cell_edits(notebook, source.replace(old, new)))


def saved(*cells, **layout):
    return json.dumps(document(*cells), **layout).encode()


@pytest.mark.parametrize(
    "save",
    [
        lambda *cells: saved(*cells, indent=1, ensure_ascii=False),
        lambda *cells: saved(*cells, separators=(",", ":")),
        lambda *cells: b"\xef\xbb\xbf" + saved(*cells, indent="\t").replace(b"\n", b"\r\n").replace(b"<", b"\\u003c"),
        lambda *cells: saved(*(text if isinstance(text, dict) else {**cell(""), "source": text} for text in cells)),
    ],
    ids=["Jupyter", "compact", "Windows", "one string"],
)
def test_an_edit_changes_no_other_byte(save):
    decoy = {"outputs": [{"source": ["x = 1"]}], **cell("x = 1", "markdown")}
    before = save(decoy, "!ls é\nx = 1\nx < 2", "y = x")
    assert edit(before, "x = 1\n", "x = 'ü'\nz = 3\n") == save(decoy, "!ls é\nx = 'ü'\nz = 3\nx < 2", "y = x")


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        ("%time f(x)", "f(x)", "f(x.cuda())", "%time f(x.cuda())"),
        ("%%time\nf(x)", "# %%time\n", "import os\n# %%time\n", "%%time\nimport os\nf(x)"),
        ("f(x)", "# %% cell 1", "import os\n# %% cell 1", "import os\nf(x)"),
        ("  f(x)\r\n  !ls", "f(x)\n", "if x:\n    f(x)\n", "  if x:\r\n      f(x)\r\n  !ls"),
        ("!a \\\n b\nf(x)", "f(x)", "g(x)", "!a \\\n b\ng(x)"),
    ],
)
def test_an_edit_keeps_the_cells_magics_and_margin(text, old, new, expected):
    after = edit(saved({**cell(""), "source": text}), old, new)
    assert json.loads(after)["cells"][0]["source"] == expected


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [("!ls", "'ls'", "'pwd'"), ("def f(:", "notebook\n", "notebook\nx = 1\n"), ("x = 1", "# %% cell 1", "#")],
)
def test_an_edit_with_no_counterpart_is_refused(text, old, new):
    with pytest.raises(editing.UneditableError):
        edit(saved(text), old, new)


def test_format_3_is_edited_in_its_own_form():
    data = json.dumps(FORMAT_3).encode()
    assert edit(data, "y = 2", "y = 3") == data.replace(b"y = 2", b"y = 3")
