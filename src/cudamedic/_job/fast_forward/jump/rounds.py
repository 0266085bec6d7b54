"""Tells whether something that a loop has done may come again at any time. Rounds are watched iterations."""

SURE_TO_HAVE_MET = 12  # expected meetings; the chance of none is then 6 in a million
RUNS_AHEAD = 16  # so that what fails one real run in five is hardly ever missed


class Rounds:
    """Those in which one thing has happened."""

    def __init__(self, now: int) -> None:
        self.first = self.last = now
        self._unannounced = 0

    def end(self, now: int, *, is_announced: bool) -> bool:
        """Whether it has happened in this round, or is due by chance. A round is announced if a counter foretold it."""
        self._unannounced += self.last == now and not is_announced
        return self.last == now or (self._unannounced > 1 and not self.is_overdue(now))

    def is_overdue(self, now: int) -> bool:
        """Whether it has a usual gap, and would surely have come again by now."""
        gaps = self._unannounced - 1
        return gaps > 0 and now - self.last > SURE_TO_HAVE_MET * (self.last - self.first) / gaps
