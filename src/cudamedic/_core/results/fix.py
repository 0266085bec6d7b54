"""What `fix` concludes. The field names are those of the JSON report."""

from dataclasses import dataclass

from ..findings import Finding, Report


@dataclass(frozen=True)
class Patch:
    """One confirmed change. Its lines are those of the files with all earlier patches made."""

    finding: Finding  # the one that it mends
    description: str
    diff: str
    changes_results: bool  # or may: it was not shown to be harmless
    confirmation: str  # what the second rehearsal showed
    compared_values: int  # how many results both reference runs computed
    confirmed: bool = True
    applied: bool = False
    effect: str = ""  # "harmless", "changes-results" or "unknown"; empty in a report of an earlier release
    effect_reason: str = ""


@dataclass(frozen=True)
class Rejection:
    """A change that was tried for the first of the findings that remain, and not confirmed."""

    description: str
    reason: str


@dataclass(frozen=True)
class FixReport(Report):
    """The verdict, the findings and the memory are those of the job with the patches in `diff`."""

    diff: str = ""
    patches: tuple[Patch, ...] = ()
    rejected: tuple[Rejection, ...] = ()
    rehearsals: int = 0

    @property
    def has_held_back(self) -> bool:
        """Whether a finding remains for which there is a patch."""
        return any(patch.finding in self.findings and not patch.applied for patch in self.patches)
