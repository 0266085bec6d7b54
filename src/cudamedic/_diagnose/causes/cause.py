"""The shape of a cause's page."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from ..._core.findings import Finding, Fix

Confidence = Literal["proven", "likely", "possible"]


@dataclass(frozen=True)
class Cause:
    id: str
    meaning: str
    what_happens: str
    why: str
    how_to_confirm: str
    how_to_fix: str
    sources: tuple[str, ...] = ()

    @property
    def sections(self) -> dict[str, str]:
        return {
            "What happens": self.what_happens,
            "Why": self.why,
            "How to confirm it": self.how_to_confirm,
            "How to fix it": self.how_to_fix,
        }

    def on_machine(
        self,
        headline: str,
        evidence: Iterable[str],
        fixes: Iterable[Fix],
        *wrong_advice: str,
        is_error: bool = True,
        confidence: Confidence = "proven",
    ) -> Finding:
        """A finding of this cause about a machine, and so about no line."""
        found = Finding(self.id, headline, None, None, tuple(evidence), tuple(fixes), confidence=confidence)
        return replace(found, severity="error" if is_error else "warning", wrong_advice=wrong_advice)
