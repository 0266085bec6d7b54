"""`rehearse`, `fit`, `env` and `explain`, called as a notebook or a server would."""

import os
import signal
import sys
import tempfile
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import warm
from product import write

import cudamedic

ERROR = "RuntimeError: CUDA error: invalid device ordinal"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """The current folder is the job's; the result is the temporary one."""
    for name in ("job", "scratch"):
        (tmp_path / name).mkdir()
    for name, value in {"OMP_NUM_THREADS": "1", **warm.variables(), "TMPDIR": str(tmp_path / "scratch")}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.chdir(tmp_path / "job")
    return tmp_path / "scratch"


def test_a_rehearsal_from_another_thread_prints_nothing_and_leaves_nothing(capfd, scratch):
    source = """\
        import sys
        print("from the job")
        assert sys.argv[1:] == ["--gpu", "0.1", "a b"]
        torch.empty(2**30, device="cuda:1")
        """
    script = write(Path("my train.py"), source)
    Path("click.py").write_text("raise SystemExit('the folder hides a module')")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(cudamedic.rehearse, script, "--gpu", 0.1, "a b", gpu="2x8GiB", busy={1: "6GiB"}, full=True)
    report = call.result()
    assert (report.command, report.verdict, report.findings[0].cause) == ("rehearse", "fail", "oom-occupied")
    assert report.findings[0].location == cudamedic.Place("my train.py", 9, 'torch.empty(2**30, device="cuda:1")')
    assert capfd.readouterr() == ("", "")
    assert list(scratch.iterdir()) == []


def test_an_interruption_ends_the_job_and_is_raised(monkeypatch, scratch):
    class Impatient:
        def write(self, text):
            seen.append(text)
            if "42 steps" in "".join(seen):
                started.extend(set(psutil.Process().children(recursive=True)) - earlier)
                os.kill(os.getpid(), signal.SIGINT)

        def flush(self):
            pass

    seen, started, earlier = [], [], set(psutil.Process().children(recursive=True))
    monkeypatch.setattr(sys, "stderr", Impatient())
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            cudamedic.rehearse("--", "sh", "-c", "echo $((6 * 7)) steps; sleep 200", gpu="t4", verbose=True)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert len(started) > 1
    assert psutil.wait_procs(started, timeout=30)[1] == []
    assert list(scratch.iterdir()) == []


@pytest.mark.slow
def test_fit_gives_the_largest_value():
    write(Path("train.py"), "rows = 1\ntorch.empty(rows, 2**28, device='cuda')\n")  # 1 GiB a row
    report = cudamedic.fit("train.py", gpu="8GiB", vary={"rows": (2, 64, 2)}, headroom=30, remedies=False)
    assert (report.fits, report.headroom_percent, report.remedies) == ({"rows": 4}, 30, ())
    assert "4 is the largest that fits" in str(report)


def test_env_checks_the_python_that_it_is_given(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    report = cudamedic.env(python=tmp_path / "bare" / "bin" / "python", time_limit=100)
    assert (report.command, report.verdict != "pass") == ("env", True)
    assert "not installed" in str(report)


def test_explain_takes_files_patterns_and_text():
    Path("rank0.log").write_text("step 1\n")
    Path("rank1.log").write_text(ERROR)
    assert cudamedic.explain(Path("rank0.log")).verdict == "pass"
    assert "rank1.log:1" in cudamedic.explain("rank*.log").findings[0].evidence[0]
    assert cudamedic.explain("rank0.log", text=ERROR).findings[0].cause == "invalid-device"


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: cudamedic.rehearse("absent.py", gpu="t4"), "^no such script: absent.py$"),
        (lambda: cudamedic.fit("a.py", vary={"n": (9, 1)}, gpu="t4"), "empty range|no such script"),
        (lambda: cudamedic.rehearse("--gpu", "t4", "a.py"), "give options as keywords"),
        (lambda: cudamedic.rehearse(["a.py", "--lr"]), "not list"),
        (lambda: cudamedic.rehearse(print), "not builtin_function"),
        (lambda: cudamedic.rehearse("a.py", busy="0=1GiB"), "must be a dict"),
        (lambda: cudamedic.explain(), "name a log file"),
        (lambda: cudamedic.explain(f"step 1\n{ERROR}"), "text="),
        (lambda: cudamedic.explain(["a.log"]), "not by list"),
        (lambda: cudamedic.explain(text=b"log"), "not bytes"),
        (lambda: cudamedic.load_report("absent.json"), "cannot read absent.json"),
    ],
    ids=range(11),
)
def test_misuse_is_one_line(call, reason):
    with pytest.raises(cudamedic.MisuseError, match=reason) as refusal:
        call()
    assert "\n" not in str(refusal.value)
