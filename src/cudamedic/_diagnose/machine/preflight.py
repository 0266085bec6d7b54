"""Warns of a full, masked or unsupported GPU before a watched job starts."""

import dataclasses

from ..._core.facts.machine_survey import Survey
from ..._core.findings import Finding
from .. import causes

# These need no trial.
_CAUSES = (
    "cpu-only-build",
    "driver-missing",
    "driver-library-mismatch",
    "no-visible-devices",
    "device-busy",
    "arch-unsupported",
    "oom-occupied",
)


def warnings(survey: Survey) -> list[Finding]:
    rules = causes.rules("on_machine")
    found = filter(None, (rules[cause](survey) for cause in _CAUSES))
    # The job may yet choose other GPUs, or use none.
    return [dataclasses.replace(finding, severity="warning") for finding in found]
