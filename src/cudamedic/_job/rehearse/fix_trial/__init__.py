"""Records a `FixTrace` in a rehearsal of `fix`, and makes the rehearsal repeatable."""

import linecache
import os
import random
from typing import TYPE_CHECKING, Any

from ...._core.facts.fix_trace import FixTrace
from ...._core.facts.trials import TrialSettings
from ...._core.import_hooks import when_imported
from ...._core.patching import assign
from ...._core.source import syntax
from ...probe.loops.hooks import Hooks
from ...probe.recorder import Recorder
from ..run_script import ScriptRunner
from .expressions import Expressions

if TYPE_CHECKING:
    from ..listener import RehearsalListener
    from .learning import Learning
    from .results import Results


class FixTracer:
    def __init__(self, recorder: Recorder, hooks: Hooks, settings: TrialSettings) -> None:
        self._settings = settings
        self._recorder = recorder
        self._hooks = hooks
        self._expressions = Expressions()
        self._results: Results | None = None
        self._learning: Learning | None = None
        self._pid = os.getpid()

    def install(self, entry: ScriptRunner) -> None:
        """Call it before any of the user's code is compiled."""
        linecache.clearcache()  # a fork server has read the files as they were before they were patched
        syntax.parse.cache_clear()
        entry.edit_last, self._hooks.seen = self._expressions.edit, self._expressions.seen
        self._recorder.before_ending.append(self._record)
        # Two runs of a job that sets no seed could not be compared. A job's own seed comes later, and so prevails.
        seed = int(rank) if (rank := os.environ.get("RANK", "")).isdecimal() else 0
        random.seed(seed)
        when_imported("numpy.random", lambda module: _seed_numpy(module, seed))
        when_imported("torch", lambda torch: torch.manual_seed(seed))

    def attach(self, listener: "RehearsalListener") -> None:
        from .learning import Learning
        from .values import Describer

        describer = Describer(listener.executor.unknowns)
        self._expressions.describe, self._expressions.numbers_in = describer.describe, describer.numbers_in
        self._learning = Learning()
        self._learning.install()
        if self._settings.is_reference:
            self._make_reference(listener)

    def _make_reference(self, listener: "RehearsalListener") -> None:
        from ...._core import patching
        from .reference.calls import Reconciler
        from .results import Results

        unknowns = listener.executor.unknowns
        self._results = results = Results(unknowns, self._hooks.meter)
        results.install()
        self._expressions.note_result, self._expressions.clear = results.note_expression, results.clear
        patching.after(listener, "read_unknown", results.note_placeholder_read)
        Reconciler(unknowns, results.precision, forgets_freed_graphs=self._settings.forgets_freed_graphs).install()

    def _record(self) -> None:
        trace = FixTrace(self._expressions.facts())
        if self._learning and os.getpid() == self._pid:
            outcome = self._results.outcome() if self._results else None
            trace = FixTrace(trace.expressions, tuple(self._learning.trainees), self._learning.graphs, outcome)
        self._recorder.record(trace=trace)


def _seed_numpy(module: Any, seed: int) -> None:
    module.seed(seed)
    assign(module.bit_generator, "randbits", random.Random(seed).getrandbits)  # the entropy of `default_rng()`
