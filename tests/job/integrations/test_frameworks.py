"""Each framework runs unmodified, and a fault planted in it is found. A job's argument names the fault."""

import shutil
from pathlib import Path

import pytest
from product import rehearse_target

JOBS = Path(__file__).parent / "jobs"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def run(folder, job, fault):
    shutil.copy(JOBS / job, folder)
    return rehearse_target(folder, "--gpu", "rtx3060", job, fault, is_cold=fault == "none")


@pytest.mark.parametrize(
    ("job", "count"),
    [
        ("trainer.py", 25),
        slow("with_accelerate.py", 64),
        slow("with_lightning.py", 8),
        ("with_fastai.py", 8),
        slow("with_timm.py", 10),
        slow("detection.py", 2),
    ],
)
def test_a_sound_job_passes_and_ends_on_the_gpu(tmp_path, job, count):
    assert run(tmp_path, job, "none").passed().printed[-1] == f"done {count} cuda:0"


@pytest.mark.parametrize(
    ("job", "fault", "cause", "expected"),
    [
        slow("trainer.py", "label", "label-out-of-range", dict(origin="from_config", fix=["num_labels=3"])),
        slow("trainer.py", "half", "amp-misuse", dict(at=".train()", origin="dtype=torch.float16")),
        ("trainer.py", "logits", "eval-accumulation", dict(at=".evaluate()", fix=["preprocess_logits_for_metrics"])),
        ("with_accelerate.py", "device", "device-mismatch", dict(origin="torch.tensor(", says=["`class_weights`"])),
        ("with_lightning.py", "buffer", "unregistered-tensor", dict(origin="self.mean = ", fix=["register_buffer"])),
        slow(
            "with_fastai.py", "index", "index-out-of-range", dict(origin="tabular_learner(", says=["embeds.0` has 7"])
        ),
        ("with_timm.py", "label", "label-out-of-range", dict(at="mixup(", origin="labels = ", says=["8 classes"])),
        ("detection.py", "label", "label-out-of-range", dict(at="model(images", says=["3 outputs", "label 3"])),
    ],
)
def test_a_planted_fault_is_found(tmp_path, job, fault, cause, expected):
    run(tmp_path, job, fault).failed(cause, **expected)
