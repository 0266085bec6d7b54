import sys

import pytest
from product import cudamedic, write

BAD_INDEX = """
    table = nn.Embedding(4, 2).cuda()
    rows = table(torch.tensor([1, 4]).cuda())
    print("launched")
    for attempt in range(2):
        try:
            rows.sum().item()
        except RuntimeError as error:
            print(str(error).splitlines()[0])
    torch.ones(1).cuda() + 1
"""


def emulate(folder, source, *options, **keywords):
    return cudamedic(
        "emulate", *options, "--", sys.executable, write(folder / "job.py", source), cwd=folder, **keywords
    )


def test_a_bad_index_fails_late_and_for_good(tmp_path):
    done = emulate(tmp_path, BAD_INDEX)
    assert done.stdout.splitlines() == ["launched", *["CUDA error: device-side assert triggered"] * 2]
    assert "Assertion `srcIndex < srcSelectDimSize` failed." in done.stderr
    assert "cudamedic" not in done.stderr.replace(sys.prefix, "")
    assert done.returncode == 1


def test_a_bad_index_fails_at_once_with_blocking_launches(tmp_path):
    done = emulate(tmp_path, BAD_INDEX, env={"CUDA_LAUNCH_BLOCKING": "1"})
    assert done.stdout == ""
    assert "rows = table(" in done.stderr
    assert "device-side assert triggered" in done.stderr


def test_writes_are_real_and_the_exit_code_is_the_jobs(tmp_path):
    source = """
        free, total = torch.cuda.mem_get_info(0)
        open("result", "w").write(f"{torch.cuda.device_count()} {total >> 20} {free < 1 << 30}")
        raise SystemExit(7)
    """
    options = "--gpu", "3x8GiB", "--busy", "2=7GiB"
    assert emulate(tmp_path, source, *options, env={"CUDA_VISIBLE_DEVICES": "2,0"}).returncode == 7
    assert (tmp_path / "result").read_text() == "2 8192 True"


def test_a_kernel_that_cannot_be_computed_is_reported(tmp_path):
    source = """
        torch.cudnn_affine_grid_generator(torch.ones(1, 2, 3, device="cuda"), 1, 1, 2, 2)
        torch.cuda._sleep(1)
    """
    done = emulate(tmp_path, source)
    assert "cannot run `aten::cudnn_affine_grid_generator`" in done.stderr
    assert "spin_kernel" in done.stderr


def test_a_script_may_end_right_after_backward(tmp_path):
    source = """
        import os
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # on one core, the main thread often wins the race
        nn.Linear(2, 2).cuda()(torch.ones(2, device="cuda")).sum().backward()
    """
    done = emulate(tmp_path, source, is_cold=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(("command", "code"), [("exit 0", 0), ("exit 42", 42), ("kill -TERM $$", 143)])
def test_any_command_runs(command, code):
    assert cudamedic("emulate", "--", "sh", "-c", command).returncode == code


def test_an_existing_sitecustomize_still_runs(tmp_path):
    write(tmp_path / "sitecustomize.py", "print('mine')", preamble="")
    done = cudamedic("emulate", "--", sys.executable, "-c", "pass", env={"PYTHONPATH": str(tmp_path)})
    assert done.stdout.split() == ["mine", "mine"]  # cudamedic's own interpreter, then the job's
