"""Cells as plain Python, the joined source, and the shell commands that a rehearsal leaves out."""

import ast
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from IPython.core.inputtransformer2 import TransformerManager
from notebook_files import cell, document, write_notebook

from cudamedic._core import wording
from cudamedic._core.source import syntax
from cudamedic._core.source.notebook import joining
from cudamedic._core.source.notebook.translating import translate
from cudamedic._job.notebook import commands


def python(text, variables=()):
    return "\n".join(translate(text.split("\n"), variables).lines)


@pytest.mark.parametrize(
    "text",
    [
        "%matplotlib inline\nimport os",
        "!ls -l 'a b' # it's (here",
        "files = !ls {folder}\nfirst, *rest = !ls\nsizes['a'] = %pwd",
        "!!ls",
        "d[-1] = %pwd\nd[f(a=1)] = !ls\nd['='] = %pwd",
        "for name in names:\n    !echo $name\nelse:\n    %cd ..",
        "x = (7\n% 3)\n!ls",
        "x = 7 \\\n% 3\n!ls",
        "same = (a\n!= b)\n%pwd",
        'text = """\n!not a command\n%nor this\nwhy?\n"""\n!ls',
        "text = 'a \\' (' # and ' ( \n!ls",
        "!python train.py \\\n--size 3 \\\n--fast\nprint(1)",
        "    import os\n    !ls",
        ">>> for i in range(3):\n...     print(i)",
        "%%writefile -a model.py\nimport torch\n!kept",
        "\n\n%%bash\nls",
        "x = y % 3  # why?\n%env A=1",
    ],
)
def test_a_cell_means_what_it_does_to_ipython(text):
    theirs = TransformerManager().transform_cell(text).replace("get_ipython()", "__shell__")
    assert ast.dump(ast.parse(python(text))) == ast.dump(ast.parse(theirs))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("%time loss = step(x)", "loss = step(x)"),
        ("y = %time step(x)", "y = step(x)"),
        ("if fast:\n  %timeit -n 10 -r3 -q step(-x)", "if fast:\n  step(-x)"),
        ("%%time\nstep()", "# %%time\nstep()"),
        ("#@title Train\n%%capture\n%%time\n!ls", "#@title Train\n# %%capture\n# %%time\n__shell__.system('ls')"),
        ("%%timeit -n 1 x = 3\nstep(x)", "x = 3\nstep(x)"),
        ("nn.Linear??\n?model\nx = 1", "pass\npass\nx = 1"),
        ("pip install timm", "__shell__.run_line_magic('pip', 'install timm')"),
        ("cd /content/data\n", "__shell__.run_line_magic('cd', '/content/data')\n"),
        ("cat = 3", "cat = 3"),
        ("% matplotlib inline", "__shell__.run_line_magic('matplotlib', 'inline')"),
    ],
)
def test_measured_code_stays_visible_and_loose_forms_are_accepted(text, expected):
    assert python(text) == expected


def test_a_variable_hides_the_magic_of_its_name():
    notebook = joining.from_bytes("a.ipynb", json.dumps(document("ls", "from torch import cat", "cat")).encode())
    assert [section.lines for section in notebook.sections[::2]] == [("__shell__.run_line_magic('ls', '')",), ("cat",)]


PIECES = ["!", "%", "%%", "time ", "bash", "x", " = ", "(", ")", "'", '"""', "\\", "\n", "\r", " ", "?", "#", "\0", ":"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, "\f", "\u2028", "\ud800", "if x:\n"])).map("".join))
def test_no_cell_moves_or_hides_the_lines_of_the_next(text):
    notebook = joining.from_bytes("a.ipynb", json.dumps(document({**cell(""), "source": text}, "end = 1")).encode())
    last = ast.parse("".join(notebook.lines)).body[-1]
    section = notebook.section_at(last.lineno)
    assert (ast.unparse(last), section.cell.number, last.lineno - section.lines_before) == ("end = 1", 2, 1)
    assert len(notebook.sections[0].lines) == len(notebook.sections[0].cell.lines)


def test_source_is_followed_across_cells_and_past_a_broken_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    heading = cell("# Title\n## **Training**\n```\n# a comment\n```", "markdown")
    last = cell("!ls\n%time model(x)", prompt=12)
    file = str(write_notebook(tmp_path / "a.ipynb", "%cd .\nx = 1", "def broken(:", heading, last))
    used = syntax.first_line_with(file, r"model\(")
    assert (wording.at(used), used.source) == ("a.ipynb cell 4 line 2", "%time model(x)")
    assert wording.landmarks(used) == 'In [12] as saved, under "Training", starts with `!ls`'
    assert syntax.names_at(file, used.line) == ["model", "x"]
    assert wording.at(syntax.assignment_before(file, used.line, "x")) == "a.ipynb cell 1 line 2"


@pytest.mark.parametrize(
    ("script", "left", "skipped"),
    [
        ("pip install -q 'torch>=2' x>=1 2>&1 | tail -1", "true | tail -1", ["pip install -q 'torch>=2' x>=1 2>&1"]),
        ("cd repo && pip3 -q install -e . && ls", "cd repo && true && ls", ["pip3 -q install -e ."]),
        ("/opt/bin/python3.11 -m pip uninstall -y a", "true", ["/opt/bin/python3.11 -m pip uninstall -y a"]),
        ("A='b c' sudo -E apt-get -qq update; ls", "true ; ls", ["A='b c' sudo -E apt-get -qq update"]),
        ("ls\nconda install \\\n  a\nls", "ls true ls", ["conda install a"]),
        ("uv pip install a # it's (new)", "true # it's (new)", ["uv pip install a"]),
        ("if [ -d a ]; then python setup.py develop; fi", "if [ -d a ]; then true ; fi", ["python setup.py develop"]),
        ("pgrep trainer | xargs -r kill", "pgrep trainer | true", ["xargs -r kill"]),
        ("pip list | grep torch", "pip list | grep torch", []),
        ("echo pip install a", "echo pip install a", []),
        ("./kill_time.sh; python kill.py --update", "./kill_time.sh; python kill.py --update", []),
    ],
)
def test_a_rehearsal_leaves_out_installs_and_kills_only(script, left, skipped):
    names = []
    allowed = commands.without_changes(script, lambda _kind, name: names.append(name))
    assert (" ".join(allowed.split()), names) == (left, skipped)
