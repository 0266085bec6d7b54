"""Runs the real `fix` on a job that a test writes."""

import json
import re
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

from product import PREAMBLE, cudamedic, write

MISMATCH = """
    model = nn.Linear(4, 2).cuda()
    x = torch.ones(3, 4)  # a batch
    model(x).sum().backward()
"""


@dataclass
class Fixed:
    process: subprocess.CompletedProcess
    report: dict
    report_file: Path

    @property
    def said(self):
        return " ".join(self.process.stderr.split())

    @property
    def causes(self):
        return [finding["cause"] for finding in self.report["findings"]]

    @property
    def mended(self):
        return [patch["finding"]["cause"] for patch in self.report["patches"]]

    @property
    def added(self):
        lines = self.report["diff"].splitlines()
        return [line[1:].strip() for line in lines if line.startswith("+") and not line.startswith("+++")]

    def passed(self):
        assert (self.process.returncode, self.report["verdict"], self.causes) == (0, "pass", []), self.process.stderr
        return self

    def refused(self, cause):
        assert (self.process.returncode, self.causes[:1]) == (1, [cause]), self.process.stderr
        assert (self.report["diff"], self.report["patches"], self.process.stdout) == ("", [], "")
        return self


def fix_target(folder, *arguments, **keywords):
    report = folder.parent / f"{folder.name}.json"
    report.unlink(missing_ok=True)
    options = [] if "--gpu" in arguments else ["--gpu", "t4"]
    process = cudamedic("fix", "--json", report, *options, *arguments, cwd=folder, **keywords)
    assert "internal error" not in process.stderr, process.stderr
    return Fixed(process, json.loads(report.read_text()) if report.exists() else {}, report)


def fix(folder, source, *options, **keywords):
    write(folder / "train.py", source)
    return fix_target(folder, *options, "train.py", **keywords)


def patched_as_shown(folder, source, *options):
    """A line that starts with `-|` is only in the faulty job, and one with `+|` only in the patched one."""
    source = textwrap.dedent(source)
    faulty, mended = (re.sub(rf"(?m)^[{gone}]\|.*\n|^[-+]\|", "", source) for gone in "+-")
    fixed = fix(folder, faulty, "--apply", *options)
    assert (folder / "train.py").read_text() == PREAMBLE + mended, fixed.process.stderr
    return fixed.passed()
