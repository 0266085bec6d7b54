"""The part of `real_gpu.py` that tries `watch`, the notebook extension and the splitter."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from harness import ROOT, reported, run

BAD_VALUES = "benchmarks/jobs/bad_values.py"
BAD_VALUE = "9"
HEADER = ("check", "result", "right")
_AT_ONCE = 5

Row = Sequence[str]


def _row(name: str, result: str, is_right: bool) -> Row:
    return name, result, "yes" if is_right else "**no**"


def bad_values(limit_seconds: Callable[[], float], environment: Mapping[str, str]) -> list[Row]:
    """Right means that `watch` names the case's own line, and the bad value."""
    numbered = enumerate((ROOT / BAD_VALUES).read_text().splitlines(), 1)
    lines = {match[1]: number for number, text in numbered if (match := re.match(r' +"(\w+)": lambda', text))}

    def check(arguments: list[str]) -> Row:
        done = reported("watch", [BAD_VALUES, *arguments], limit_seconds(), environment)
        finding = next(iter(done.report["findings"]), None) if done.report else None
        if finding is None or finding["location"] is None:
            return _row(" ".join(arguments), done.outcome, False)
        line = finding["location"]["line"]
        is_right = line == lines[arguments[0]] and finding["headline"].endswith(f" {BAD_VALUE}")
        return _row(" ".join(arguments), f"{finding['cause']} at line {line}: {finding['headline']}", is_right)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(check, [*([name] for name in lines), ["cross_entropy", "--abort"]]))


def in_process(limit_seconds: Callable[[], float], environment: Mapping[str, str]) -> list[Row]:
    """These jobs judge themselves."""
    jobs = {"BatchSplitter": "benchmarks/jobs/split_batches.py", "%load_ext": "benchmarks/jobs/in_kernel.py"}
    runs = {name: run([sys.executable, job], limit_seconds(), environment) for name, job in jobs.items()}
    return [_row(name, done.outcome, done.exit_code == 0) for name, done in runs.items()]
