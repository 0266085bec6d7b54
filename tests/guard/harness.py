"""What the guard's tests share: a small launcher, and snapshots of real files."""

import os
import stat
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from cudamedic._core.facts.guard import GuardSummary
from cudamedic._core.paths import SITE
from cudamedic._guard import landlock as _landlock
from cudamedic._guard.network.hosts import parse_allowed_host
from cudamedic._guard.session import Guard

needs_landlock = pytest.mark.skipif(_landlock.version() < 3, reason="needs Landlock, from Linux 6.2")

PRELUDE = """
import errno, os, shutil, subprocess, sys
from pathlib import Path
from _cudamedic._guard.job import is_refusal

def error_of(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except Exception as error:
        return error
    raise AssertionError(f"{function} did not fail")
"""


@dataclass
class Outcome:
    output: str
    summary: GuardSummary

    def withheld(self, kind):
        return list(dict.fromkeys(each.text for each in self.summary.withheld if each.kind == kind))


class Rehearsals:
    """Runs jobs in `work`, which is also their home folder."""

    def __init__(self, folder):
        self.folder = folder
        self.work = folder / "work"
        self.work.mkdir()

    def make(self, files):
        for name, content in files.items():
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def python(self, code, **options):
        return self.run([sys.executable, "-c", PRELUDE + textwrap.dedent(code)], **options)

    def shell(self, script, **options):
        return self.run(["bash", "-euc", textwrap.dedent(script)], **options)

    def run(
        self,
        command,
        *,
        variables=(),
        files=True,
        landlock=True,
        allow=(),
        keeps_writes=False,
        exit_code=0,
        stdout=subprocess.PIPE,
    ):
        """Landlock is turned off by tests that must show that the overlay holds by itself."""
        allowed = [parse_allowed_host(each) for each in allow]
        guard = Guard(Path(tempfile.mkdtemp(dir=self.folder)), files=files, allowed_hosts=allowed)
        base = {"PATH": os.environ["PATH"], "HOME": str(self.work), "PYTHONPATH": str(SITE), **dict(variables)}
        try:
            process = subprocess.run(
                command,
                cwd=self.work,
                env=guard.environment(base),
                preexec_fn=guard.restrict if landlock else None,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=subprocess.PIPE,
                text=True,
                timeout=180,
            )
        finally:
            summary = guard.finish(keeps_writes=keeps_writes)
        assert process.returncode == exit_code, process.stderr
        return Outcome(process.stdout, summary)

    def snapshot(self):
        return {str(path.relative_to(self.work)): _describe(path) for path in [self.work, *self.work.rglob("*")]}

    def files(self):
        """All but those of cudamedic's own cache."""
        paths = (path for path in self.work.rglob("*") if not path.is_dir() and path not in self.cached())
        return {str(path.relative_to(self.work)) for path in paths}

    def cached(self):
        return set(self.work.glob(".cache/cudamedic/rehearsals/*"))


def _describe(path):
    status = path.lstat()
    content = os.readlink(path) if path.is_symlink() else path.read_bytes() if stat.S_ISREG(status.st_mode) else None
    # The change time also moves with the owner, the xattrs and the number of links.
    return content, status.st_mode, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
