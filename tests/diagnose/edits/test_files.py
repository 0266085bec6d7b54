"""Diffs and the writing of files, on plain bytes."""

import os
import random
import shutil
import subprocess

import pytest

from cudamedic._core.errors import MisuseError
from cudamedic._diagnose.edits import diffs
from cudamedic._diagnose.edits.fault import is_patchable
from cudamedic._diagnose.edits.files import UnpatchableError, Version

NAMES = ["train.py", "my model.py", "src/é.py", 'a"b.py', "tab\t.py", "back\\slash.py"]
LINES = [b"x = 1", b"", b"  ", b"-- a", b"++ b", b"\\ c", b"@@", b"\xe9", b"\x0c", b"a\rb"]


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.parametrize("seed", range(30))
def test_git_takes_any_diff(tmp_path, seed):
    chance = random.Random(seed)
    ending, name = chance.choice([b"\n", b"\r\n"]), chance.choice(NAMES)
    old = chance.choices(LINES, k=chance.randint(1, 25))
    new = list(old)
    for _ in range(chance.randint(1, 3)):
        start = chance.randint(0, len(new))
        new[start : start + chance.randint(0, 2)] = [b"new %d" % start]
    before, after = (ending.join([b"import torch", *lines]) + chance.choice([ending, b""]) for lines in (old, new))
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    folder = tmp_path / chance.choice([".", "below/the/root"])
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(before)
    diff = diffs.unified(name, before, after)
    subprocess.run(
        ["git", "-c", "core.autocrlf=false", "apply", "--whitespace=nowarn"], input=diff, cwd=folder, check=True
    )
    assert (folder / name).read_bytes() == after


def test_lines_are_followed_through_an_edit():
    lines = diffs.LineMap("a\nloss = f(x)\nb\ngone\nc\n", "new\na\nwith g():\n    loss = f(x.cuda())\n    b\nc\n")
    assert [lines.follow(line) for line in range(1, 6)] == [2, 4, 5, None, 6]
    assert lines.written == {1, 3, 4}


def patched(folder, *names):
    for name in names:
        (folder / name).write_text("old\n")
    return Version().with_texts({str(folder / name): "new\n" for name in names})


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbfold = '\xc3\xa9'\r\n",
        b"# coding: cp1251\nold = '\xe6'",
        b"# coding: shift_jis\nold = '\x83\x5c'\n",
    ],
)
def test_a_file_keeps_its_bytes(tmp_path, data):
    file = tmp_path / "train.py"
    file.write_bytes(data)
    version = Version()
    version.with_texts({str(file): version.text(str(file)).replace("old", "new")}).write()
    assert file.read_bytes() == data.replace(b"old", b"new")


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"\n\n\nx = '\xe9'", "not in the encoding"),
        (b"# coding: nope", "not in the encoding"),
        (b"#" * (2 << 20), "too large"),
    ],
    ids=["undeclared", "unknown", "large"],
)
def test_a_file_that_cannot_be_kept_is_named(tmp_path, data, reason):
    (tmp_path / "train.py").write_bytes(data)
    with pytest.raises(UnpatchableError, match=rf"train\.py is {reason}"):
        Version().text(str(tmp_path / "train.py"))


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda file: file.chmod(0o444), "is read-only"),
        (lambda file: file.write_text("mine\n"), "has changed since"),
        (lambda file: file.unlink(), "cannot write"),
    ],
)
def test_no_file_is_written_unless_all_can_be(tmp_path, spoil, reason):
    version = patched(tmp_path, "a.py", "b.py")
    spoil(tmp_path / "b.py")
    before = {file.name: file.read_text() for file in tmp_path.iterdir()}
    with pytest.raises(MisuseError, match=reason):
        version.write()
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == before


def test_a_full_disk_leaves_the_file_whole(tmp_path, monkeypatch):
    def fail(_descriptor):
        raise OSError(28, "No space left on device")

    version = patched(tmp_path, "a.py")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(MisuseError, match="No space left"):
        version.write()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.py", "old\n")]


def test_a_file_above_the_folder_is_named_from_where_git_can_reach_it(tmp_path, monkeypatch):
    (tmp_path / "runs").mkdir()
    monkeypatch.chdir(tmp_path / "runs")
    version = patched(tmp_path, "model.py", "runs/train.py")
    diff = version.diff_from(Version(originals=version.originals))
    assert [line for line in diff.splitlines() if line.startswith(b"+++")] == [
        b"+++ b/model.py",
        b"+++ b/runs/train.py",
    ]


def test_only_the_users_own_files_may_be_patched(tmp_path):
    library = tmp_path / "site-packages" / "vendor.py"
    library.parent.mkdir()
    library.touch()
    (tmp_path / "link.py").symlink_to(library)
    others = [library, tmp_path / "link.py", tmp_path / ".cache/torch/hub/repo/hubconf.py", os.__file__]
    assert [file for file in others if is_patchable(str(file))] == []
    assert is_patchable(str(tmp_path / "train.py"))
