"""What the benchmarks share: running a command or a rehearsal, and printing a table. It never imports torch."""

import contextlib
import json
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
CUDAMEDIC = (sys.executable, "-m", "cudamedic")

_EXCEPTION_LINE = re.compile(r"^[\w.]*(?:Error|Exception): .*", re.MULTILINE)


@dataclass(frozen=True)
class Run:
    exit_code: int
    stdout: str
    stderr: str
    seconds: float
    peak_rss_bytes: int
    """The largest RSS that any one of the command's processes reached, as wait4 reports it."""
    timed_out: bool
    report: Mapping[str, Any] | None = None

    @property
    def outcome(self) -> str:
        """`pass`, or else a rehearsal's root cause, or else the last error that the command printed."""
        if self.timed_out:
            return "out of time"
        if self.report is not None:
            errors = [finding["cause"] for finding in self.report["findings"] if finding["severity"] == "error"]
            return str(errors[0] if errors else self.report["verdict"])
        if self.exit_code == 0:
            return "pass"
        lines = _EXCEPTION_LINE.findall(self.stderr) or self.stderr.strip().splitlines()
        return lines[-1] if lines else f"exit code {self.exit_code}"

    @property
    def result(self) -> Any:
        """What a job in jobs/ printed on its last line."""
        return json.loads(self.stdout.splitlines()[-1])


def run(command: Sequence[str], limit_seconds: float, environment: Mapping[str, str] | None = None) -> Run:
    """Runs `command` from the root of the repository, and kills it with its children at the limit."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        start = time.perf_counter()
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )

        def kill() -> None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        timer = threading.Timer(limit_seconds, kill)
        timer.start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
        except KeyboardInterrupt:
            kill()
            raise
        finally:
            timer.cancel()
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        output, errors = (stream.read().decode(errors="replace") for stream in (stdout, stderr))
    timed_out = process.returncode == -signal.SIGKILL and seconds >= limit_seconds
    return Run(process.returncode, output, errors, seconds, usage.ru_maxrss * 1024, timed_out)


def rehearse(arguments: Sequence[str], limit_seconds: float, environment: Mapping[str, str] | None = None) -> Run:
    return reported("rehearse", arguments, limit_seconds, environment)


def reported(
    command: str, arguments: Sequence[str], limit_seconds: float, environment: Mapping[str, str] | None
) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        done = run([*CUDAMEDIC, command, "--json", str(report), *arguments], limit_seconds, environment)
        text = report.read_text() if report.exists() and not done.timed_out else ""
    return replace(done, report=json.loads(text)) if text else done


def largest_relative_difference(values: Sequence[float], references: Sequence[float]) -> float:
    """It is nan if any value is."""
    differences = [abs(value / reference - 1) for value, reference in zip(values, references, strict=True)]
    return next((difference for difference in differences if math.isnan(difference)), max(differences))


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def show_progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
