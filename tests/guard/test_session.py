"""How a guard sets a job up, on unusual machines too."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from guard.harness import Rehearsals

from cudamedic._core.errors import CannotRunError
from cudamedic._guard import landlock, layers, session
from cudamedic._guard.session import Guard


def test_an_unbuilt_library_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "LIBRARY", tmp_path / "missing.so")
    with pytest.raises(CannotRunError, match="not built"):
        Guard(tmp_path)


def test_without_landlock_the_guard_is_best_effort(guarded, monkeypatch):
    monkeypatch.setattr(landlock, "version", lambda: 0)
    summary = guarded.shell("echo junk > model.pt").summary
    assert (summary.enforced, summary.held_back, guarded.files()) == (False, ("model.pt",), set())


def test_spaces_and_long_paths(tmp_path, monkeypatch):
    folder = tmp_path / ("a folder: " + "x" * 100)
    folder.mkdir()
    monkeypatch.setattr(session, "LIBRARY", Path(shutil.copy(session.LIBRARY, folder)))
    outcome = Rehearsals(folder).python(
        """
        from multiprocessing.connection import Client, Listener
        with Listener() as listener:
            Client(listener.address)
        Path("model.pt").touch()
        """
    )
    assert outcome.summary.held_back == ("model.pt",)


def test_an_outer_guard_gives_way_and_other_preloads_stay(tmp_path):
    for name in ("outer", "inner"):
        (tmp_path / name).mkdir()
    outer, inner = Guard(tmp_path / "outer"), Guard(tmp_path / "inner")
    environment = inner.environment(outer.environment({"LD_PRELOAD": "first.so second.so"}))
    assert environment["LD_PRELOAD"].split(":")[:-1] == ["first.so", "second.so"]
    assert str(tmp_path / "outer") not in "".join(environment.values())
    outer.finish(), inner.finish()


def test_a_guard_runs_under_a_guard(guarded):
    outcome = guarded.python(
        """
        import tempfile
        from cudamedic._guard.session import Guard
        guard = Guard(Path(tempfile.mkdtemp()))
        script = "echo junk > inner.pt && cat inner.pt"
        subprocess.run(script, shell=True, env=guard.environment(os.environ), preexec_fn=guard.restrict, check=True)
        assert guard.finish().held_back == ("inner.pt",) and not os.path.exists("inner.pt")
        """
    )
    assert (outcome.output, outcome.summary.held_back) == ("junk\n", ())


def test_memory_left_by_a_killed_launcher_is_freed(tmp_path, monkeypatch):
    monkeypatch.setattr(layers, "SHM", str(tmp_path))
    abandoned, lock = layers.claim_shm_folder()
    os.close(lock)
    in_use, lock = layers.claim_shm_folder()
    for folder in (abandoned, in_use):
        os.utime(folder, (0, 0))
    layers.release_shm_folder(*layers.claim_shm_folder())
    os.close(lock)
    assert list(tmp_path.iterdir()) == [in_use]


def test_the_library_does_nothing_without_a_guard(tmp_path):
    code = "import os; os.mkdir('a'); open('a/b', 'w'); os.rename('a', 'c'); print(os.listdir('c'))"
    environment = {"LD_LIBRARY_PATH": str(session.LIBRARY.parent), "LD_PRELOAD": session.LIBRARY.name}
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment) == b"['b']\n"
    assert (tmp_path / "c/b").exists()


def test_a_new_file_takes_the_lowest_descriptor(guarded):
    """nvcc redirects its output in this way."""
    guarded.python(
        """
        import os
        os.close(1)
        assert os.open("out.txt", os.O_WRONLY | os.O_CREAT) == 1
        """
    )
