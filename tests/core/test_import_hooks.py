"""A hooked import leaves the collector as the job had it."""

import gc
import importlib
import subprocess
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


def test_an_import_at_top_level_leaves_its_objects_old_and_frees_the_jobs_garbage(tmp_path):
    (tmp_path / "large_library.py").write_text(LIBRARY)
    source = """
import gc, weakref
from cudamedic._core.import_hooks import when_imported
when_imported("large_library", id)
class Batch: pass
batch = Batch()
batch.me, garbage = batch, weakref.ref(batch)
del batch
import large_library
print(garbage() is None, len(gc.get_objects(0) + gc.get_objects(1)) < 1000, len(gc.get_objects()) > 60_000)
"""
    done = subprocess.run([sys.executable, "-c", source], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["True"] * 3, done.stderr
