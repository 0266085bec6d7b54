"""The launcher and the guard with no C library, and with what Windows lacks hidden. These jobs import no torch."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from product import write

FILES = """
    import glob, json, os, pathlib, shutil, sqlite3, subprocess, sys, tempfile

    with open("log.txt", "a") as file:
        file.write("new")
    assert pathlib.Path("log.txt").read_text() == "oldnew"
    shutil.rmtree("results")
    assert not os.path.exists("results/kept.txt")
    os.makedirs("results/run")
    assert os.listdir("results") == ["run"]
    with tempfile.NamedTemporaryFile("w", dir="results/run", delete=False) as file:
        file.write("weights")
    os.replace(file.name, "model.pt")
    shutil.copy2("model.pt", "results/best.pt")
    os.rename("results", "earlier")
    assert sorted(glob.glob("*/*")) == ["earlier/best.pt", "earlier/run"]
    assert sorted(os.listdir()) == ["earlier", "log.txt", "model.pt", "train.py"]
    sqlite3.connect("runs.db").execute("create table runs (loss)")
    child = "import os; assert open('model.pt').read() == 'weights'; os.remove('log.txt')"
    subprocess.run([sys.executable, "-c", child], check=True)
    assert not os.path.exists("log.txt")
    try:
        open("missing/file", "w")
    except FileNotFoundError as error:
        print(error.filename)
"""


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def lay_out(folder, source):
    (folder / "results").mkdir()
    for name in ("log.txt", "model.pt", "results/kept.txt"):
        (folder / name).write_text("old")
    write(folder / "train.py", source, preamble="")
    return contents(folder)


def test_pythons_writes_are_held_back_and_read_back(rehearse_on_cpu, tmp_path):
    before = lay_out(tmp_path, FILES)
    rehearsal = rehearse_on_cpu("train.py", platform="win32")
    assert rehearsal.printed == ["missing/file"], rehearsal.process.stderr
    assert contents(tmp_path) == before
    assert "writes were discarded (earlier/best.pt, log.txt" in rehearsal.notes
    assert "best effort" in rehearsal.notes


@pytest.mark.parametrize(
    "line",
    [
        "os.system('rm -r results')",
        "os.system('echo new > log.txt')",
        "io.FileIO('log.txt', 'w')",
        pytest.param("os.symlink('log.txt', 'latest')", marks=pytest.mark.slow),
    ],
)
def test_a_change_that_cannot_be_held_back_is_refused(rehearse_on_cpu, tmp_path, line):
    before = lay_out(tmp_path, f"import io, os\n{line}\n")
    assert rehearse_on_cpu("train.py").inconclusive("`--keep-writes`").report["findings"] == []
    assert contents(tmp_path) == before


def test_a_shell_runs_only_with_keep_writes(command, tmp_path):
    shell = ["--", "sh", "-c", "echo new > log.txt"]
    assert "--keep-writes" in command("rehearse", "--gpu", "t4", *shell).stderr
    assert not (tmp_path / "log.txt").exists()
    command("rehearse", "--gpu", "t4", "--keep-writes", *shell)
    assert (tmp_path / "log.txt").read_text() == "new\n"


def test_the_time_limit_ends_the_job_and_its_children(rehearse_on_cpu, tmp_path):
    source = """
        import subprocess, sys, time
        print(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid, flush=True)
        time.sleep(600)
    """
    write(tmp_path / "train.py", source, preamble="")
    rehearsal = rehearse_on_cpu("--time-limit", "5", "train.py", platform="darwin").inconclusive("time limit")
    for pid in map(int, rehearsal.printed):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_the_job_side_starts_without_posix(tmp_path, without_libraries):
    code = f"""if True:
        import json, os, runpy, sys
        runpy.run_path({str(Path(__file__).with_name("elsewhere.py"))!r})["hide_posix"]()
        sys.modules["posix"] = None
        from cudamedic._guard import job
        from cudamedic._guard.portable import hooks
        from cudamedic._job.rehearse import install
        install.install(json.dumps(dict(folder=".", skips_heavy_values=True, fast_forwards=True)))
        1 / 0
    """
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=without_libraries, capture_output=True)
    assert ["ZeroDivisionError" in file.read_text() for file in tmp_path.glob("*.json")] == [True]
