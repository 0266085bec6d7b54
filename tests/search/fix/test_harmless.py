"""`--apply` writes only what computes the same as the job as it is written, and no more edits than it takes."""

import textwrap

import pytest
from product import PREAMBLE, rehearse
from search.fix.fixing import fix, patched_as_shown

DISTIL = """
    class Distil(nn.Module):
        def __init__(self, teacher):
            super().__init__()
            self.student = nn.Linear(16, 4)
            self.teacher = [teacher]
        def forward(self, x):
            return (self.student(x) - self.teacher[0](x)).pow(2).mean()
    teacher = nn.Linear(16, 4).eval()
    net = Distil(teacher).cuda()
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for _ in range(3):
        net(torch.randn(64, 16).cuda()).backward()
        optimizer.step()
"""


def test_a_frozen_teacher_is_moved_and_stays_unregistered(tmp_path):
    fixed = fix(tmp_path, DISTIL, "--apply").passed()
    [patch] = fixed.report["patches"]
    assert (patch["applied"], patch["effect"], "ModuleList" in patch["diff"]) == (True, "harmless", False)
    assert patch["compared_values"] > 10
    assert "trains the same weights" in fixed.said


def test_a_patch_that_trains_other_weights_is_held_back(tmp_path):
    source = DISTIL.replace(".eval()", "")
    fixed = fix(tmp_path, source, "--apply")
    [patch] = fixed.report["patches"]
    assert (fixed.process.returncode, patch["applied"], patch["effect"]) == (1, False, "changes-results")
    assert patch["effect_reason"] == "the job then trains 4 weight tensors, not 2"
    assert (tmp_path / "train.py").read_text() == PREAMBLE + textwrap.dedent(source)


def test_a_call_with_two_meanings_gives_nothing_to_compare_with(tmp_path):
    fixed = fix(tmp_path, "torch.arange(3.0).cuda()[torch.tensor([1.0, 0.0, 1.0]).cuda()]", "--apply")
    [patch] = fixed.report["patches"]
    assert (patch["applied"], patch["effect"], patch["changes_results"]) == (False, "unknown", True)
    assert "was not shown to be harmless, so it was held back" in fixed.report["summary"]


@pytest.mark.parametrize(
    ("first_column", "use"),
    [
        ("100_000_001 + np.arange(256)", "ids = table[:, 0].long().tolist()"),
        ("np.arange(256) / 7", "keys = set(table[:, 0].tolist())"),
        pytest.param("np.arange(256) / 7", "torch.save({'table': table}, 'table.pt')", marks=pytest.mark.slow),
    ],
)
def test_only_the_features_of_a_table_are_cast(tmp_path, first_column, use):
    source = f"""
        import numpy as np
        table = torch.from_numpy(np.column_stack([{first_column}, np.ones((256, 8))])).cuda()
        model = nn.Linear(8, 1).cuda()
        -|model(table[:, 1:]).sum().backward()
        +|model(table[:, 1:].float()).sum().backward()
        {use}
    """
    patched_as_shown(tmp_path, source)


def test_data_that_only_the_model_reads_is_cast_where_it_is_made(tmp_path):
    source = """
        import numpy as np
        -|data = torch.from_numpy(np.random.rand(8, 4)).cuda()
        +|data = torch.from_numpy(np.random.rand(8, 4)).float().cuda()
        print((nn.Linear(4, 4).cuda()(data) - data).abs().mean().item())
    """
    patched_as_shown(tmp_path, source)


def test_an_edit_that_the_job_does_without_is_left_out(tmp_path):
    source = """
        base, head = nn.Linear(4, 4).cuda().half().requires_grad_(False), nn.Linear(4, 1).cuda()
        -|head = head.half()
        optimizer, scaler = torch.optim.SGD(head.parameters(), 0.1), torch.amp.GradScaler()
        with torch.autocast("cuda"):
            loss = head(base(torch.ones(2, 4).cuda())).mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
    """
    patched_as_shown(tmp_path, source, "--unsafe")


def test_rehearse_does_not_point_to_fix_for_a_form_that_it_cannot_patch(tmp_path):
    source = """
        model = nn.Linear(4, 1).to("cuda", torch.bfloat16)
        optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler()
        with torch.autocast("cuda"):
            loss = model(torch.ones(2, 4).cuda()).mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
    """
    done = rehearse(tmp_path, source)
    done.failed("amp-misuse")
    assert "cudamedic fix" not in done.process.stderr
