"""The shape of a cause's page."""

from dataclasses import dataclass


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
