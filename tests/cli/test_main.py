import subprocess
import sys
import venv

import pytest
from product import cudamedic, rehearse_target, write

import cudamedic as package
from cudamedic._core.hardware.cards import CARDS
from cudamedic._diagnose.causes import IDS


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("rehearse --gpu rtx3099 job.py", "did you mean rtx3090"),
        ("rehearse --gpu 17xt4 job.py", "1 to 16"),
        ("rehearse --gpu t4 --busy 0=lots job.py", "not a size"),
        ("rehearse --gpu t4 --busy 1=1GiB job.py", "only GPU 0"),
        ("rehearse missing.py", "no such script: missing.py"),
        ("rehearse .", "is a folder"),
        ("rehearse", "no job given"),
        ("rehearse -m", "no module after"),
        ("rehearse -m no_such_module", "no module named no_such_module"),
        ("rehearse -- no-such-command", "command not found"),
        ("rehearse --gpus t4 job.py", "--gpu"),
        ("rehearse --gpu", "requires an argument"),
        ("rehearse --values some job.py", "exact"),
        ("rehearse --time-limit 0 job.py", "positive"),
        ("rehearse --python /no/python job.py", "no such program"),
        ("rehearse --python /bin/true job.py", "not Python 3.10"),
        ("rehearse --json no/folder/report.json job.py", "cannot write"),
        ("rehearse --json job.py job.py", "would overwrite"),
        ("emulate", "no command"),
        ("causes oom-capasity", "did you mean oom-capacity"),
        ("rehears", "No such command"),
    ],
)
def test_bad_input_gets_one_line_and_exit_code_2(tmp_path, arguments, says):
    write(tmp_path / "job.py", "print('ran')", preamble="")
    done = cudamedic(*arguments.split(), cwd=tmp_path)
    [line] = done.stderr.splitlines()
    assert says in line
    assert (done.returncode, done.stdout) == (2, "")


@pytest.fixture
def bare_python(tmp_path):
    venv.create(tmp_path / "bare")
    write(tmp_path / "job.py", "import torch", preamble="")
    return tmp_path / "bare" / "bin" / "python"


def test_a_python_without_torch(tmp_path, bare_python):
    done = cudamedic("rehearse", "--python", bare_python, "job.py", cwd=tmp_path)
    [line] = done.stderr.splitlines()
    assert "has no torch" in line
    assert done.returncode == 2


def test_an_old_torch_under_a_python_without_cudamedic(tmp_path, bare_python):
    [packages] = bare_python.parents[1].glob("lib/*/site-packages")
    write(packages / "torch.py", "__version__ = '2.4.0+cpu'\nclass _C: pass\nclass version: cuda = None", preamble="")
    rehearse_target(tmp_path, "--python", bare_python, "job.py").inconclusive(
        "without CUDA, and torch 2.4.0+cpu is too old"
    )


def test_version_and_help():
    assert cudamedic("--version").stdout == f"cudamedic {package.__version__}\n"
    assert "rehearse" in cudamedic("--help").stdout
    assert "--keep-writes" in cudamedic("rehearse", "--help").stdout


def test_gpus_lists_every_card():
    assert [line.split()[0] for line in cudamedic("gpus").stdout.splitlines()[1 : len(CARDS) + 1]] == [
        card.key for card in CARDS
    ]


def test_causes_lists_every_cause_and_shows_a_page():
    assert [line.split()[0] for line in cudamedic("causes").stdout.splitlines()] == sorted(IDS)
    assert "How to fix it" in cudamedic("causes", "stray-context").stdout


def test_the_launcher_never_imports_torch():
    modules = "cudamedic._cli.main, cudamedic._collect.launch.rehearsal, cudamedic._diagnose.run.verdict"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True)
