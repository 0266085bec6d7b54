"""What `env` concludes."""

from dataclasses import dataclass

from ..facts.machine_survey import Survey
from ..findings import Report


@dataclass(frozen=True, kw_only=True)
class MachineReport(Report):
    inventory: Survey
