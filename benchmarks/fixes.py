"""How often `fix` mends a faulty script as its reference does.

    python benchmarks/fixes.py [--diffs] [WORD ...]

The scripts are in faulty/*.txt, and are model-labelled. A case starts with `#### NAME OPTIONS... TARGET`, and each of
its other files with `## file PATH`. A line that starts with `-|` is only in the faulty job, and one that starts with
`+|` only in the reference. A case with no such lines has a fault that is the user's to decide, and must get no patch.

right       `--apply` patches the job, which then has no finding and prints what the reference prints
held        the same, but only with `--unsafe`
missed      a finding remains, and `fix` says so
held-wrong  with `--unsafe` the job prints something else, or gets a patch that it should not have
wrong       `--apply` alone does that
"""

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import CUDAMEDIC, markdown_table, show_progress

FOLDER = Path(__file__).with_name("faulty")
LIMIT_SECONDS = 900

_NUMBER = re.compile(r"(\d+\.\d+)")


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    arguments: list[str]
    text: str

    @property
    def has_reference(self) -> bool:
        return bool(re.search(r"^[-+]\|", self.text, re.MULTILINE))

    def write(self, folder: Path, *, is_reference: bool = False) -> Path:
        kept, dropped = (r"\+", "-") if is_reference else ("-", r"\+")
        text = re.sub(rf"^{dropped}\|.*\n|^{kept}\|", "", self.text, flags=re.MULTILINE)
        target = next(word for word in self.arguments if word.endswith((".py", ".ipynb")))
        parts = [target, *re.split(r"^## file (.*)\n", text, flags=re.MULTILINE)]
        for name, content in zip(parts[::2], parts[1::2], strict=True):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content, encoding="utf-8")
        return folder


def cases() -> list[Case]:
    found = []
    for file in sorted(FOLDER.glob("*.txt")):
        parts = re.split(r"^#### (.*)\n", file.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]
        for heading, text in zip(parts[::2], parts[1::2], strict=True):
            name, *arguments = heading.split()
            found.append(Case(file.stem, name, arguments, text))
    return found


def call(folder: Path, command: str, *arguments: str) -> tuple[dict[str, Any], str]:
    """The report, and what was printed."""
    report = folder.with_name(f"{folder.name}.{command}.json")
    line = [*CUDAMEDIC, command, "--json", str(report), *arguments]
    done = subprocess.run(line, cwd=folder, input="", capture_output=True, text=True, timeout=LIMIT_SECONDS)
    if not report.exists():
        return {"verdict": "inconclusive", "summary": done.stderr[-300:], "findings": [], "diff": ""}, done.stdout
    return json.loads(report.read_text()), done.stdout


def is_clean(report: dict[str, Any]) -> bool:
    return report["verdict"] == "pass" and not report["findings"]


def agree(one: str, other: str) -> bool:
    """A cast that is made at another point rounds otherwise."""
    parts = _NUMBER.split(one), _NUMBER.split(other)
    numbers = zip(parts[0][1::2], parts[1][1::2], strict=False)
    return parts[0][::2] == parts[1][::2] and all(math.isclose(float(a), float(b), abs_tol=2e-4) for a, b in numbers)


def judge(case: Case, scratch: Path) -> tuple[str, str, str]:
    """The outcome, the reason for it, and the diff."""
    job = case.write(scratch / "job")
    report, _ = call(job, "fix", "--apply", "--unsafe", *case.arguments)
    diff = report["diff"]
    doubts = [patch["effect_reason"] for patch in report.get("patches", ()) if patch["changes_results"]]
    wrong = "held-wrong" if doubts else "wrong"
    if not case.has_reference:
        if diff or is_clean(report):
            return wrong, "it is the user's decision", diff
        return "right" if report["findings"] else "missed", report["summary"], diff
    if not is_clean(report) or not diff:
        return "missed", report["summary"], diff
    reference, expected = call(case.write(scratch / "reference", is_reference=True), "rehearse", *case.arguments)
    if not is_clean(reference):
        sys.exit(f"the reference of {case.name} is faulty: {reference['summary']}")
    patched, printed = call(job, "rehearse", *case.arguments)
    if not is_clean(patched):
        return wrong, patched["summary"], diff
    if not agree(printed, expected):
        return wrong, f"it prints {printed!r}, not {expected!r}", diff
    if doubts:
        return "held", doubts[0], diff
    return "right", f"{len(report['patches'])} patched in {report['rehearsals']} rehearsals", diff


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="only the cases whose name or file is one of these")
    parser.add_argument("--diffs", action="store_true", help="show each patch")
    options = parser.parse_args()
    chosen = [case for case in cases() if not options.words or {case.name, case.group} & set(options.words)]
    if not chosen:
        parser.error("no case matches")
    counts: dict[str, Counter[str]] = {case.group: Counter() for case in chosen}
    for case in chosen:
        with tempfile.TemporaryDirectory() as scratch:
            outcome, reason, diff = judge(case, Path(scratch))
        counts[case.group][outcome] += 1
        show_progress(f"{outcome:10} {case.name}: {reason}" + (f"\n{diff}" if options.diffs else ""))
    outcomes = ("right", "held", "missed", "held-wrong", "wrong")
    rows = ([group, *(str(own[outcome]) for outcome in outcomes)] for group, own in counts.items())
    print(markdown_table(["scripts", *outcomes], rows))
    return int(any(own["wrong"] for own in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
