"""The runner, as `watch` starts it: for real, and with nothing rewritten. No torch is imported."""

import os
import subprocess
import sys

import pytest
from notebook_files import cell, write_notebook

from cudamedic._collect.launch.target import parse_target


def run(folder, *cells, arguments=(), options=None):
    file = write_notebook(folder / "notes" / "a.ipynb", *cells)
    before = file.read_bytes()
    target = parse_target([str(file), *arguments], options)
    environment = target.environment(os.environ)
    done = subprocess.run(target.command, env=environment, cwd=folder, capture_output=True, text=True, timeout=120)
    assert file.read_bytes() == before
    return done


def printed(done):
    assert done.returncode == 0, done.stderr
    return [line for line in done.stdout.splitlines() if not line.startswith("Wall time")]


def test_text_that_the_terminal_cannot_encode_is_no_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert printed(run(tmp_path, "print('loss ↓')")) == [r"loss \u2193"]


def test_magics_and_commands_do_what_they_do_in_jupyter(tmp_path):
    done = run(
        tmp_path,
        "%load_ext autoreload\n%autoreload 2\n%load_ext cudamedic\n%matplotlib inline\nimport os, sys\nos.getcwd?",
        "%env COLOR=red\n%env SHAPE round\nname, sizes = 'a b', [3]\n!echo $name {sizes[0] + 1} '$name'\n!echo $COLOR",
        "lines = !echo $SHAPE; echo two >&2; exit 3\nprint(lines.s, _exit_code)",
        "mkdir src",
        "%cd src",
        "%%writefile made.py\nimport sys\nvalue = sys.argv[1:], __name__\n",
        "import made\n%run made --size 3\nprint(value, os.path.basename(os.getcwd()))\n%cd -\n%cd missing",
        "%%capture out\nprint('hidden')\n!echo too",
        "%%time\nprint(out.stdout.split())",
        "%%bash -s $name\necho $2",
        "%%script false --no-raise-error\nnever run",
        "def inner(local):\n    !echo {local}\ninner('mine')\nget_ipython().system('echo direct')",
        "%%sql\nselect 1",
        "%xdel name\nprint('name' in dir())\n%reset -f\nprint('sizes' in dir())",
    )
    assert printed(done) == [
        "a b 4 $name",
        "red",
        "round two 3",
        "(['--size', '3'], '__main__') src",
        "['hidden', 'too']",
        "b",
        "mine",
        "direct",
        "False",
        "False",
    ]
    assert "skipped `%%sql`" in done.stderr
    assert (tmp_path / "notes" / "src" / "made.py").exists()


def test_cells_run_as_in_a_kernel(tmp_path):
    write_notebook(tmp_path / "notes" / "common.ipynb", "shared = 5")
    done = run(
        tmp_path,
        "import argparse, asyncio, inspect, os, pickle\n%run common.ipynb\nshared",
        "parser = argparse.ArgumentParser()\nparser.add_argument('--size')\nparser.parse_args().size",
        "'not shown';  # as a plot's handle is hidden",
        "from __future__ import annotations\nprint(_, __, Out[2], os.path.basename(os.getcwd()), '__file__' in dir())",
        "def f(x: Unknown): pass\nprint(inspect.getsource(f).strip(), pickle.loads(pickle.dumps(f)) is f)",
        "task = asyncio.ensure_future(asyncio.sleep(0, 'awaited'))\nawait asyncio.sleep(0)",
        "await task",
        cell("1 / 0", tags=["raises-exception"]),
        cell("1 / 0", tags=["skip-execution"]),
        "_ = 'mine'\n6",
        "_",
        "class Odd:\n    def __repr__(self): raise ValueError\nOdd()",
        "display([1])\nraise SystemExit",
        "print('too far')",
        arguments=["--size", "3"],
    )
    assert printed(done) == [
        "5",
        "'3'",
        "3 5 5 notes False",
        "def f(x: Unknown): pass True",
        "'awaited'",
        "6",
        "'mine'",
        "<Odd cannot be shown: ValueError()>",
        "[1]",
    ]
    assert done.stderr.count("ZeroDivisionError") == 1


FRONT_END = (
    "try:\n    import google.colab\nexcept ImportError:\n    print('not Colab')",
    "from google.colab import drive, files\ndrive.mount('/content/drive')\nprint(files.upload())",
    "from IPython import get_ipython\nfrom IPython.display import HTML, clear_output, display",
    "clear_output(wait=True)\nshown = HTML('<b>')\ndisplay(2)\nget_ipython().run_line_magic('env', 'A=1')",
)


def test_what_only_a_front_end_has_is_stood_in_for(tmp_path):
    bars = "from tqdm.notebook import tqdm, trange\nprint(sum(tqdm(trange(3), ncols='100%')))"
    done = run(tmp_path, *FRONT_END, bars, "import tqdm.auto\nprint(tqdm.autonotebook.tqdm is tqdm.std.tqdm)")
    assert printed(done) == ["not Colab", "{}", "2", "3", "True"]
    assert "skipped `drive.mount`" in done.stderr


def test_the_jobs_python_needs_neither_ipython_nor_cudamedic(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    (next((tmp_path / "bare" / "lib").glob("*/site-packages")) / "torch.py").touch()
    done = run(
        tmp_path, *FRONT_END, "!python -c 'import sys; print(sys.prefix)'", options=str(tmp_path / "bare/bin/python")
    )
    assert printed(done) == ["not Colab", "{}", "2", str(tmp_path / "bare")]


def test_tracebacks_and_warnings_give_cells_and_reach_the_hook(tmp_path):
    done = run(
        tmp_path,
        "import sys, threading, warnings\nshow = sys.excepthook\nsys.excepthook = lambda *e: (print('hook'), show(*e))",
        cell("Some words", "markdown"),
        "def divide():\n    warnings.warn('careful')\n    return 1 / 0",
        "thread = threading.Thread(target=divide)\nthread.start()\nthread.join()",
        "%%time\ndivide()",
    )
    assert (done.returncode, done.stdout) == (1, "hook\n")
    assert "a.ipynb, cell 3, line 2: UserWarning: careful\n  warnings.warn('careful')\n" in done.stderr
    assert done.stderr.count('a.ipynb", cell 3, line 3, in divide\n    return 1 / 0\n') == 2
    last = done.stderr.rpartition("Traceback")[2].splitlines()
    assert last[1].endswith('a.ipynb", cell 5, line 2, in <module>')


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (
            "x = 1\nfor i in x:\nprint(i)",
            3,
            "IndentationError: expected an indented block after 'for' statement on line 2",
        ),
        ("!ls\nreturn 3", 2, "SyntaxError: 'return' outside function"),
    ],
)
def test_a_syntax_error_stops_the_notebook_only_at_its_cell(tmp_path, text, line, message):
    done = run(tmp_path, "print('before')", text, "print('after')")
    assert (done.returncode, done.stdout) == (1, "before\n")
    assert f'a.ipynb", cell 2, line {line}\n    {text.splitlines()[line - 1]}\n' in done.stderr
    assert done.stderr.splitlines()[-1] == message
