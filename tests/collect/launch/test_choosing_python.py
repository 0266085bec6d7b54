"""Which Python runs the job. The environments are real; their torch is an empty module: only its presence counts."""

import importlib.util
import os
import sys
import venv

import pytest

from cudamedic._collect.launch.interpreter import check_interpreter, make_choice
from cudamedic._core.errors import MisuseError


@pytest.fixture
def environment(tmp_path, monkeypatch):
    """Makes environments, in a shell that has none active, for a cudamedic that has no torch of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV", "PYTHONPATH"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.delitem(sys.modules, "torch", raising=False)

    def make(name, *, has_torch=True):
        venv.create(tmp_path / name, symlinks=True)
        if has_torch:
            (next((tmp_path / name).glob("lib/*/site-packages")) / "torch.py").touch()
        return str(tmp_path / name)

    return make


def test_its_own_python_comes_first_if_it_has_torch(tmp_path, monkeypatch):
    venv.create(tmp_path, symlinks=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path))
    choice = make_choice(None)
    assert (choice.python, choice.source) == (sys.executable, "")


def test_each_place_outranks_the_next(environment, monkeypatch):
    assert make_choice(None).python == sys.executable
    for name, variable, suffix, source in [
        (".venv", None, "", "this folder's .venv"),
        ("on path", "PATH", "/bin", "`python` on PATH"),
        ("conda", "CONDA_PREFIX", "", "CONDA_PREFIX"),
        ("активна", "VIRTUAL_ENV", "", "VIRTUAL_ENV"),
    ]:
        prefix = environment(name)
        if variable:
            monkeypatch.setenv(variable, prefix + suffix)
        choice = make_choice(None)
        assert choice.python == f"{prefix}/bin/python"
        assert source in choice.source


def test_an_active_environment_without_torch_is_not_passed_over(environment, monkeypatch):
    environment(".venv")
    monkeypatch.setenv("VIRTUAL_ENV", environment("active", has_torch=False))
    with pytest.raises(MisuseError, match="active/bin/python has no torch"):
        check_interpreter(make_choice(None).python)


def test_what_the_user_did_not_choose_is_passed_over(environment, monkeypatch, tmp_path):
    (tmp_path / "torch").mkdir()  # a folder of data, which Python would take for a namespace package
    base = environment("base", has_torch=False)
    monkeypatch.setenv("CONDA_PREFIX", base)
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "base")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "deleted"))
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/python").touch(mode=0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path / "broken"), f"{base}/bin"]))
    project = environment("venv")
    assert make_choice(None).python == f"{project}/bin/python"


def test_an_environment_may_be_named_by_its_folder(environment, tmp_path):
    prefix = environment("named")
    assert make_choice("named").python == f"{prefix}/bin/python"
    with pytest.raises(MisuseError, match="holds no Python environment"):
        make_choice(str(tmp_path))
