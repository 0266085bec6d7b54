"""What a notebook's runner left out, and whether the job's failure may follow from that."""

import re

from ..._core import wording
from ..._core.facts.limits import LimitKind
from ..._core.facts.run import Run
from . import limits

# For each kind of omission, the errors that it can lead to, and what to do then.
_CONSEQUENCES = {
    LimitKind.INSTALL: (
        r"ModuleNotFoundError|ImportError|PackageNotFoundError",
        "a rehearsal installs nothing: run `{name}` yourself, and rehearse again",
    ),
    LimitKind.DRIVE: (
        r"FileNotFoundError|ModuleNotFoundError|ValueError: num_samples|.*/content/",
        "`{name}` works only in Colab: put the files where this machine can read them",
    ),
    LimitKind.COLAB: (
        r"FileNotFoundError|KeyError|IndexError: list|StopIteration|.*(NoneType|Inert)",
        "`{name}` works only in Colab, and gave nothing here",
    ),
    LimitKind.MAGIC: (
        r"NameError|ModuleNotFoundError|FileNotFoundError|.*NoneType",
        "`{name}` was skipped, since it needs a kernel",
    ),
}


def our_limit(run: Run) -> str | None:
    failure = run.failure
    if failure is None or failure.operator or run.assertion:
        return None
    for kind, (errors, reason) in _CONSEQUENCES.items():
        skipped = [limit for limit in run.limits if limit.kind == kind]
        if skipped and re.match(errors, f"{failure.kind}: {failure.message}"):
            missing = re.search(r"No module named '(\w+)", failure.message)
            named = (each for each in skipped if missing and missing[1].lower() in each.name.lower().replace("-", "_"))
            limit = next(named, skipped[0])
            where = wording.at_if_known(failure.place)
            return f"the notebook stopped{where} with {wording.message(failure)}; {limits.worded(reason, limit)}"
    return None
