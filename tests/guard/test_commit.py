"""Writes that are kept leave the folder as an unguarded run would."""

import errno
import os
import shutil
import subprocess
import sys

from guard import random_operations


def contents(folder):
    """Without the number of links, since each name of a new file gets its own copy."""
    return [
        (name, status if isinstance(status, int) else status[:2], contents(inside) if type(inside) is list else inside)
        for name, status, inside in folder
    ]


def test_random_operations_end_as_on_a_plain_copy(guarded, tmp_path):
    seeds = range(1, 21)
    for root in (guarded.work, tmp_path / "plain"):
        for seed in seeds:
            random_operations.populate(root / str(seed), seed)
    command = [sys.executable, random_operations.__file__]

    subprocess.check_output([*command, *(tmp_path / "plain" / str(seed) for seed in seeds)])
    outcome = guarded.run([*command, *(guarded.work / str(seed) for seed in seeds)], keeps_writes=True)

    assert outcome.summary.why_not_kept == ""
    for seed in map(str, seeds):
        kept, plain = (contents(random_operations.tree(root / seed)) for root in (guarded.work, tmp_path / "plain"))
        assert kept == plain, seed


def test_a_full_disk_leaves_the_files_as_they_were(guarded, monkeypatch):
    guarded.make({"a": "old", "b": "old", "c": "old"})
    copy, copied = shutil.copy2, []

    def copy_once(source, target):
        if copied:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        copied.append(copy(source, target))

    monkeypatch.setattr(shutil, "copy2", copy_once)
    outcome = guarded.shell("echo new > a; echo new > b; rm c", keeps_writes=True)
    assert "No space left" in outcome.summary.why_not_kept
    assert {name: (guarded.work / name).read_text() for name in guarded.files() if "/" not in name} == dict.fromkeys(
        "abc", "old"
    )
