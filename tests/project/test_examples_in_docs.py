"""The manual's examples run, and print what it shows.

| block | check |
| `console` | Each `$ cudamedic` line is run, and must print the lines shown, in order. `...` is any text. |
| `pycon` | It is run as a doctest: on a virtual GPU, if it imports torch. |
| `python` | A fragment: it must parse, and name only what the package has. |
| any | The commands and flags that it names must exist. |

Examples run in a folder with `examples/` and `tests/`. One that names a file of the reader's, such as `train.py`,
cannot be run.
"""

import ast
import re
import shlex
import shutil
import subprocess
import sys
import textwrap

import pytest
import warm
from product import COMMAND, ENVIRONMENT, ROOT, cudamedic

import cudamedic as package
from cudamedic._cli.main import cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = [
    (page.name, match[2], textwrap.dedent(match[3]))
    for page in PAGES
    for match in re.finditer(r"^( *)```(\w*)\n(.*?)^\1```", page.read_text(), re.DOTALL | re.MULTILINE)
]


def examples(kind, parts=lambda text: [text]):
    found = [(page, part) for page, language, text in BLOCKS if language == kind for part in parts(text)]
    return [pytest.param(text, id=f"{page}-{number}") for number, (page, text) in enumerate(found)]


def runnable_commands(block):
    commands = re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]
    inputs = re.compile(r"(?<!--json )(?<!> )(?<!\S)[\w./*-]+\.(?:py|ipynb|log|json|out)\b")
    return [
        text
        for text in commands
        if text.startswith("cudamedic ") and all((ROOT / name).exists() for name in inputs.findall(text.split("\n")[0]))
    ]


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    return tmp_path


def lines_not_printed(shown, printed):
    remaining = [" ".join(line.split()) for line in printed]
    for line in filter(lambda line: line.strip(". "), shown):
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        matches = [number for number, candidate in enumerate(remaining) if re.fullmatch(pattern, candidate)]
        if matches:
            del remaining[: matches[0] + 1]
        else:
            yield line


@pytest.mark.parametrize("example", examples("console", runnable_commands))
def test_a_command_prints_what_is_shown(example, folder):
    command, *shown = example.splitlines()
    words = shlex.split(command.replace("-- cudamedic", f"-- {shlex.join(COMMAND)}"), comments=True)
    done = cudamedic(*words[1 : words.index(">") if ">" in words else None], cwd=folder)
    # Which of the two streams comes first on a terminal depends on buffering, so each is held to its own order.
    streams = [done.stdout.splitlines(), done.stderr.splitlines()]
    in_neither = set(lines_not_printed(shown, streams[0])) & set(lines_not_printed(shown, streams[1]))
    assert in_neither == set(), done.stdout + done.stderr
    assert "cudamedic: internal error" not in done.stderr
    assert done.returncode != 2, done.stderr


@pytest.mark.parametrize("example", examples("pycon"))
def test_a_python_session_prints_what_is_shown(example, folder):
    (folder / "session.txt").write_text(example)
    on_a_gpu = [*COMMAND, "emulate", "--gpu", "t4", "--"] * ("import torch" in example)
    doctest = [sys.executable, "-m", "doctest", "-o", "ELLIPSIS", "-o", "IGNORE_EXCEPTION_DETAIL", "session.txt"]
    environment = {**ENVIRONMENT, **warm.variables()}
    done = subprocess.run(
        [*on_a_gpu, *doctest], cwd=folder, env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_python_fragments_parse_and_name_only_what_exists():
    for page, language, text in BLOCKS:
        if language == "python":
            ast.parse(re.sub(r"(?m)^[%!].*", "", text), page)  # without a notebook's magics
        if language in ("python", "pycon"):
            assert set(re.findall(r"\bcudamedic\.(\w+)", text)) <= set(package.__all__), page


def test_every_command_and_flag_that_an_example_names_exists():
    lines = [
        (page, found)
        for page, language, text in BLOCKS
        if language in ("sh", "console", "yaml")
        for line in text.splitlines()
        if language != "console" or line.startswith("$ ")
        for found in re.findall(r"(?:^|\$ |\| |bin/|-- |run: |srun )cudamedic ([a-z][^|&#>]*)", line.strip())
    ]
    assert lines
    for page, line in lines:
        name, *words = line.split()
        command = cli.get_command(None, name)
        assert command, (page, line)
        takes_value = {flag: not getattr(each, "is_flag", False) for each in command.params for flag in each.opts}
        while words and words[0].startswith("--") and words[0] not in ("--", "--help"):
            flag, has_value, _ = words[0].partition("=")
            assert flag in takes_value, (page, line)
            del words[: 2 if takes_value[flag] and not has_value else 1]
