"""A hooked import leaves the collector as the job had it."""

import gc
import importlib
import sys

import pytest

from cudamedic._core.import_hooks import stop_waiting, when_imported

LIBRARY = """
import weakref
class Node: pass
table = [Node() for _ in range(60_000)]
cycle = Node()
cycle.me, garbage = cycle, weakref.ref(cycle)
del cycle
"""


@pytest.mark.parametrize("is_collecting", [True, False])
def test_a_large_imports_garbage_is_freed_only_if_the_job_collects(tmp_path, monkeypatch, is_collecting):
    (tmp_path / "large_library.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path)
    heard = []
    when_imported("large_library", heard.append)
    (gc.enable if is_collecting else gc.disable)()
    try:
        library = importlib.import_module("large_library")
        assert (heard, gc.isenabled(), library.garbage() is None) == ([library], is_collecting, is_collecting)
    finally:
        gc.enable()
        stop_waiting("large_library", heard.append)
        del sys.modules["large_library"]
