"""Which libraries the fork server imports for a script. Small modules of the standard library stand for them."""

import subprocess
import sys

import pytest
from product import write

PRELOAD = """
import os, sys, types
sys.modules["torch"] = sys.modules["torch._dynamo"] = types.ModuleType("torch")
from cudamedic._job.rehearse.fit_trial.preload import Preloader
Preloader().preload("train.py", None)
print(*sorted({"colorsys", "wave", "helper"} & set(sys.modules)), os.environ.get("MODE", ""))
"""


@pytest.mark.parametrize(
    ("script", "loaded"),
    [
        ("import colorsys\nprint(1)\nfrom wave import open", "colorsys wave"),
        ("import helper", "wave"),
        ("try:\n import absent\nexcept ImportError:\n pass\nimport wave", "wave"),
        ("import os\nos.environ['MODE'] = 'fast'\nimport wave", "wave fast"),
        ("import os, colorsys\nos.environ['MODE'] = input()\nimport wave", "colorsys"),
        ("import os\nos.environ['CUDA_VISIBLE_DEVICES'] = input()\nimport wave", "wave"),
        ("def set_up():\n os.environ['MODE'] = 'x'\nimport colorsys\nset_up()\nimport wave", "colorsys"),
        ("import sys\nsys.path.insert(0, 'vendor')\nimport wave", ""),
        ("if input():\n import wave", ""),
    ],
)
def test_preloading(tmp_path, script, loaded):
    write(tmp_path / "train.py", script, preamble="")
    write(tmp_path / "helper.py", "import wave\nraise SystemExit('the user has code that must not run')", preamble="")
    done = subprocess.run([sys.executable, "-c", PRELOAD], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == loaded, done.stderr
