"""What a notebook's runner left out, and whether the job's failure may follow from that."""

import re
from collections.abc import Iterator

from ..._core import wording
from ..._core.facts import Limit
from ..._core.facts.run import Run

_MAX_NAME_CHARACTERS = 120
# For each kind of omission, the errors that it can lead to, and what to do then.
_CONSEQUENCES = {
    "install": (
        r"ModuleNotFoundError|ImportError|PackageNotFoundError",
        "a rehearsal installs nothing: run `{name}` yourself, and rehearse again",
    ),
    "drive": (
        r"FileNotFoundError|ModuleNotFoundError|ValueError: num_samples|.*/content/",
        "`{name}` works only in Colab: put the files where this machine can read them",
    ),
    "colab": (
        r"FileNotFoundError|KeyError|IndexError: list|StopIteration|.*(NoneType|Inert)",
        "`{name}` works only in Colab, and gave nothing here",
    ),
    "magic": (
        r"NameError|ModuleNotFoundError|FileNotFoundError|.*NoneType",
        "`{name}` was skipped, since it needs a kernel",
    ),
}
_GAPS = {
    "install": "what `{name}`{place} would change: a rehearsal installs nothing, and uses the packages that are here",
    "drive": "the files that `{name}`{place} would bring: it works only in Colab",
    "colab": "what `{name}`{place} would give: it works only in Colab",
    "magic": "`{name}`{place}: this magic needs a kernel, and was skipped",
    "kill": "`{name}`{place}: a rehearsal ends no other process",
    "command": "whatever relies on `{name}`{place}: it failed here, and the notebook went on, as it does in Jupyter",
    "exit": "the cells after {name}, which ends the notebook",
}


def our_limit(run: Run) -> str | None:
    failure = run.failure
    if failure is None or failure.operator or run.assertion:
        return None
    for kind, (errors, reason) in _CONSEQUENCES.items():
        skipped = [limit for limit in run.limits if limit.kind == kind]
        if skipped and re.match(errors, f"{failure.kind}: {failure.message}"):
            missing = re.search(r"No module named '(\w+)", failure.message)
            limit = max(skipped, key=lambda limit: bool(missing and missing[1].lower() in _plain(limit.name)))
            where = wording.at_if_known(failure.scene.place)
            return f"the notebook stopped{where} with {wording.message(failure)}; {_worded(reason, limit)}"
    return None


def not_checked(run: Run) -> Iterator[str]:
    return (_worded(_GAPS[limit.kind], limit) for limit in run.limits if limit.kind in _GAPS)


def _plain(command: str) -> str:
    return command.lower().replace("-", "_")


def _worded(template: str, limit: Limit) -> str:
    place = wording.at_if_known(limit.place)
    return template.format(name=wording.clipped(limit.name, _MAX_NAME_CHARACTERS), place=place)
