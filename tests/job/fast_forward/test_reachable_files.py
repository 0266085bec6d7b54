"""Of a large repository, only the files that the job may reach are read."""

import json
import re
import subprocess
import sys

import pytest
from long_jobs import long_job, steps_of
from product import write

ZOO = {
    "zoo/__init__.py": "from . import registry, unused, held, base, listed, lazy\nfrom .named import build",
    "zoo/registry.py": "MODELS = {str(k): None for k in range(200)}\ndef register(f):\n    MODELS[f.__name__] = f",
    "zoo/unused.py": "from .registry import register\n@register\ndef build(): pass\nclass Net:\n    def f(self): pass",
    "zoo/named.py": "from .parts import part as piece\ndef build():\n    piece()",
    "zoo/parts.py": "def part(): pass",
    "zoo/base.py": "class Base:\n    def save(self): pass",
    "zoo/held.py": "from . import registry, base\n@registry.register\nclass Saver(base.Base): pass",
    "zoo/listed.py": "from .registry import register\n@register\ndef loss(): pass",
    "zoo/lazy.py": "def plot(): pass",
    "zoo/wrapped.py": "import functools\n@functools.cache\ndef table(): pass",
}
JOB = """
import json, os, sys, zoo
from cudamedic._job.fast_forward.jump import reachable_files, variables
{source}
frame = sys._getframe()
files = reachable_files.ReachableFiles().from_loop(frame, variables.take(frame, ()).definitions)
print(json.dumps([os.path.basename(file)[:-3] for file in files if os.path.dirname(file).endswith("zoo")]))
"""
EVERY_WAY = """
from zoo.wrapped import table
saver, criterion = zoo.registry.MODELS["Saver"](), zoo.registry.MODELS["loss"]
def late():
    from zoo.lazy import plot as draw
    zoo.build(), draw(), table()
"""


@pytest.mark.parametrize(
    ("source", "expected"), [("", ""), (EVERY_WAY, "__init__ registry named parts base held listed lazy wrapped")]
)
def test_what_is_only_imported_is_left_out(tmp_path, source, expected):
    for name, text in {**ZOO, "train.py": JOB.format(source=source)}.items():
        write(tmp_path / name, text, "")
    done = subprocess.run([sys.executable, "train.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert {*json.loads(done.stdout)} == {*expected.split()}


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_drift_in_a_function_that_is_looked_up_by_its_name_is_no_pass(tmp_path):
    write(tmp_path / "rules" / "__init__.py", "from .growth import *", "")
    write(tmp_path / "rules" / "growth.py", "import random\ndef grow(s):\n    s.top += int(random.random() * 1.01)", "")
    source = """
        import types, rules
        state, table = types.SimpleNamespace(top=100), nn.Embedding(5_000, 8).cuda()
        for i in range(1_000_000):
            getattr(rules, "GROW".lower())(state)
            step(table(torch.randint(state.top, (16,)).cuda()), torch.ones(16).long())
    """
    done = long_job(tmp_path, source, "--time-limit", 15)
    assert re.search(r"over: train.py:\d+ uses `top`, which only", done.inconclusive("the time limit").not_checked)


@pytest.mark.slow
def test_a_list_of_the_best_checkpoints_stops_no_jump(tmp_path):
    source = """
        import numpy as np
        best = []
        for epoch in range(3_000):
            for _ in range(50):
                step()
            score = epoch + torch.rand(1).item()
            if len(best) < 5 or np.greater(score, best[-1][1]):
                best.append((f"checkpoint-{epoch}.pt", score))
                best = sorted(best, key=lambda each: -each[1])[:5]
    """
    assert steps_of(long_job(tmp_path, source, "--time-limit", 60).passed())["jumped"] > 100_000
