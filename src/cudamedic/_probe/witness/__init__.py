"""Records a `Testimony` in a rehearsal of `fix`, and makes the rehearsal repeatable."""

import linecache
import os
import random
from typing import TYPE_CHECKING

from ... import _source
from ..._facts.testimony import Testimony
from ..._imports import when_imported
from ..entry import Entry
from ..hooks import Hooks
from ..recorder import Recorder
from .expressions import Expressions

if TYPE_CHECKING:
    from ..watcher import Watcher
    from .digests import Digests
    from .learning import Learning


class Witness:
    def __init__(self, recorder: Recorder, hooks: Hooks) -> None:
        self._recorder = recorder
        self._hooks = hooks
        self._expressions = Expressions()
        self._digests: Digests | None = None
        self._learning: Learning | None = None
        self._pid = os.getpid()

    def install(self, entry: Entry) -> None:
        """Call it before any of the user's code is compiled."""
        linecache.clearcache()  # a fork server has read the files as they were before they were patched
        _source.parse.cache_clear()
        entry.edit_last, self._hooks.seen = self._expressions.edit, self._expressions.seen
        self._recorder.before_ending.append(self._record)
        # Two runs of a job that sets no seed could not be compared. A job's own seed comes later, and so prevails.
        seed = int(rank) if (rank := os.environ.get("RANK", "")).isdecimal() else 0
        random.seed(seed)
        when_imported("numpy.random", lambda module: module.seed(seed))
        when_imported("torch", lambda torch: torch.manual_seed(seed))

    def attach(self, watcher: "Watcher") -> None:
        from .digests import Digests
        from .learning import Learning
        from .values import Describer

        describer = Describer(watcher.executor.unknowns)
        self._expressions.describe, self._expressions.numbers_in = describer.describe, describer.numbers_in
        self._digests = Digests(watcher.executor.unknowns, self._hooks.meter, self._recorder)
        watcher.after_operator.append(self._digests.note)
        self._learning = Learning()
        self._learning.install()

    def _record(self) -> None:
        testimony = Testimony(self._expressions.facts())
        if self._digests and self._learning and os.getpid() == self._pid:
            learnt = tuple(self._learning.trainees), self._learning.graphs
            testimony = Testimony(testimony.expressions, tuple(self._digests.found), *learnt)
        self._recorder.record(testimony=testimony)
