"""A failure is the job's or ours by where it began, and not by the text of a path."""

import shutil
from pathlib import Path

import pytest
from product import rehearse

import cudamedic
from cudamedic._core.facts.limits import LimitKind
from cudamedic._diagnose.run import limits

STEP = "nn.Linear(2, 2).cuda()(torch.ones(2).cuda())\n"


@pytest.mark.parametrize("call", ["DataLoader([1], batchsize=8)", "torch.compile(len, mod='max')"])
def test_a_typo_in_a_call_that_we_patch_is_the_jobs(tmp_path, call):
    rehearse(tmp_path, STEP + call).failed("script-error", at=call, says=["unexpected keyword argument"])


def test_the_jobs_crash_is_its_own_wherever_we_are_installed(tmp_path):
    install = tmp_path / "my_virtual_gpu_env"
    shutil.copytree(Path(cudamedic.__file__).parent, install / "cudamedic")
    source = STEP + "import ctypes\nnext(iter(DataLoader([0], collate_fn=lambda _: ctypes.string_at(0))))"
    done = rehearse(tmp_path / "job", source, env={"PYTHONPATH": str(install)})
    done.failed("script-error", says=["SIGSEGV"])


def test_no_kind_of_limit_goes_unreported():
    assert sorted([*limits.GAPS, *limits.SAID_ELSEWHERE]) == sorted(LimitKind)
