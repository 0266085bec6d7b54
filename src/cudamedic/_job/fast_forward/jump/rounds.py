"""Tells whether something that a loop has done may come again at any time. Rounds are watched iterations."""

SURE_TO_HAVE_MET = 12  # expected meetings; the chance of none is then 6 in a million
RUNS_AHEAD = 16  # so that what fails one real run in five is hardly ever missed


class Rounds:
    """Those in which one thing has happened."""

    def __init__(self, now: int) -> None:
        self._first = self.last = now
        self._unannounced = 0

    def end(self, now: int, *, is_announced: bool) -> bool:
        """Whether it has happened in this round, or is due by chance. A round is announced if a counter foretold it."""
        self._unannounced += self.last == now and not is_announced
        usual_gap = (self.last - self._first) / max(self._unannounced, 1)
        return self.last == now or (self._unannounced > 1 and now - self.last < SURE_TO_HAVE_MET * usual_gap)
