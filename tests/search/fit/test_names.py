"""What `--vary` accepts, and which of a script's definitions a name stands for. None of this needs torch."""

import ast
import builtins
import sys
import textwrap
import types

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from product import cudamedic

from cudamedic._core.errors import MisuseError
from cudamedic._core.facts.trials import JobSurvey, TrialSettings, plain_name
from cudamedic._job.probe.loops.hook_calls import HOOKS
from cudamedic._job.rehearse.fit_trial.definitions import Definitions
from cudamedic._job.rehearse.fit_trial.survey_file import SurveyFile
from cudamedic._search.fit.ranges import Range, parse_ranges
from cudamedic._search.fit.variables import find_settings


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a script as a trial would, and gives its survey and its `result`."""

    def run(source, trial):
        survey_file = SurveyFile(str(tmp_path))
        definitions = Definitions(trial, survey_file)
        monkeypatch.setattr(builtins, HOOKS, types.SimpleNamespace(varied=definitions.varied), raising=False)
        tree = ast.parse(textwrap.dedent(source))
        definitions.edit(tree, "train.py")
        script = types.ModuleType("train")
        monkeypatch.setitem(sys.modules, "train", script)
        exec(compile(ast.fix_missing_locations(tree), "train.py", "exec"), vars(script))
        return survey_file.survey, script.result

    return run


@pytest.mark.parametrize(
    ("name", "source", "written", "result"),
    [
        ("size", "size = 8; result = size", 8, 99),
        ("size", "size: int = 2 * 4; double = 2 * size; result = double", 8, 198),
        ("size", "size, other = 8, 3; result = size, other", 8, (99, 3)),
        ("max-len", "MAX_LEN = 8; result = MAX_LEN", 8, 99),
        ("n", "N = 3; n = 8; result = N, n", 8, (3, 99)),
        ("size", "def main():\n size = 8\n return size\nresult = main()", 8, 99),
        ("size", "size = 8\ndef predict():\n size = 1\n return size\nresult = size, predict()", 8, (99, 1)),
        ("size", "class C:\n size = 8\nresult = C.size", 8, 99),
        ("B.size", "class A:\n size = 3\nclass B:\n size = 8\nresult = A.size, B.size", 8, (3, 99)),
        ("size", "class C:\n def __init__(self):\n  self.size = 8\nresult = C().size", 8, 99),
        (
            "size",
            "from dataclasses import *\n@dataclass\nclass C:\n size: int = field(default=8)\nresult = C().size",
            8,
            99,
        ),
        ("size", "from dataclasses import *\n@dataclass\nclass C:\n size: int = 3\nresult = C(size=8).size", 8, 99),
        ("size", "config = {'size': 8}; size = config['size'] // 3; result = size", 8, 33),
        ("size", "config = {}; config['size'] = 8; result = config", 8, {"size": 99}),
        ("size", "result = dict(size=8)", 8, {"size": 99}),
        ("size", "def main(size=8):\n return size\nresult = main()", 8, 99),
        ("size", "def main(size=3):\n return size\nresult = main(size=8)", 8, 99),
        ("size", "import json; size = json.loads('8')\nsize = size + 1; result = size", 8, 100),
        ("size", "import os; size = int(os.environ.get('NO_SUCH', 8)); result = size", 8, 99),
        ("size", "def option(flag, default):\n return default\nresult = option('--size', default=8)", 8, 99),
        ("size", "size = 8\ndef forward():\n size = 8\n return size\nresult = size, forward()", 8, (99, 8)),
    ],
)
def test_a_variable_is_changed_where_its_author_would(run, name, source, written, result):
    survey, _ = run(source, TrialSettings((plain_name(name),)))
    [setting] = find_settings(name, ("python", "train.py"), survey)
    assert (setting.written, run(source, setting.at(99).settings)[1]) == (written, result)


def test_a_size_that_is_read_from_a_tensor_is_no_setting(run):
    survey, _ = run("x = memoryview(b'ab'); sizes = 4; size = x.shape[0]; result = size", TrialSettings(("size",)))
    with pytest.raises(MisuseError, match=r"no such flag, argument or variable \(did you mean sizes\?\)"):
        find_settings("size", ("python", "train.py"), survey)


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("batch-size", "--batch-size 64 --epochs 64", "--batch-size 7 --epochs 64"),
        ("batch-size", "--batch_size=64", "--batch_size=7"),
        ("batch_size", "--eval-batch-size 64 --batch-size 64", "--eval-batch-size 64 --batch-size 7"),
        ("b", "-b 64", "-b 7"),
        ("batch_size", "+data.batch_size=64 lr=1", "+data.batch_size=7 lr=1"),
        ("train.size", "train.size=64 test.size=64", "train.size=7 test.size=64"),
    ],
)
def test_an_argument_is_changed_in_the_command(name, before, after):
    [setting] = find_settings(name, ("python", "train.py", *before.split()), JobSurvey())
    assert (setting.written, setting.at(7).command) == (64, ("python", "train.py", *after.split()))


def test_an_argument_must_be_a_whole_number():
    with pytest.raises(MisuseError, match="not a whole number"):
        find_settings("lr", ("python", "train.py", "--lr", "0.1"), JobSurvey())


def test_ranges():
    assert parse_ranges(["--seq-len=8:512:8", "n=3:3"]) == (Range("seq-len", 8, 512, 8), Range("n", 3, 3))


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.text("ab-_.=:0159 ٣\n", max_size=12) | st.from_regex(r"a=-?\d{1,22}:\d{1,22}(:-?\d)?", fullmatch=True))
def test_a_range_is_refused_or_holds_a_value(text):
    try:
        [span] = parse_ranges([text])
    except MisuseError as error:
        assert "\n" not in str(error)
    else:
        assert 1 <= span.low <= span.high // span.step * span.step


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (["--vary", "size=64:8"], "an empty range"),
        (["--vary", "size=9:15:8"], "no multiple of 8"),
        (["--vary", "size"], "is not NAME=LOW:HIGH"),
        (["--vary", "a-b=1:2", "--vary", "a_b=1:2"], "twice"),
        (["--headroom", "nan"], "from 0 to 90"),
    ],
)
def test_bad_options_get_one_line(tmp_path, options, says):
    (tmp_path / "train.py").touch()
    done = cudamedic("fit", "--gpu", "t4", *options, "train.py", cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert says in done.stderr
