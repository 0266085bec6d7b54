"""Dealings with the operating system in which a failure is no error."""

import contextlib
import subprocess
from collections.abc import Iterable
from pathlib import Path

import psutil

from .._core.hardware.host_memory import Pool


def read_text(file: Path, max_characters: int = 1 << 20) -> str:
    """Empty if it cannot be read."""
    try:
        with file.open(errors="replace") as text:
            return text.read(max_characters)
    except OSError:
        return ""


def output_of(command: list[str], seconds: float) -> str:
    """Empty if it cannot be run in that time."""
    try:
        done = subprocess.run(command, capture_output=True, timeout=seconds, stdin=subprocess.DEVNULL)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")


def family_of(pid: int) -> list[psutil.Process]:
    """A process and its descendants, parents first. Empty if it has gone."""
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def kill(processes: Iterable[psutil.Process]) -> list[int]:
    """Gives the ids of those that were still there."""
    killed = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
            killed.append(process.pid)
    return killed


def whole_machine() -> Pool:
    memory = psutil.virtual_memory()
    return Pool(memory.total, memory.available)
