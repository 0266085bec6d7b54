"""A job whose sizes follow from skipped values passes only if it fits with them at their largest."""

import json

import pytest
from product import cudamedic, rehearse, write

# Each of the eight experts keeps 256 MiB for the backward pass if it gets every token.
_MIXTURE = """
    TOKENS = 8192

    class Mixture(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix, self.router = nn.Linear(2048, 2048), nn.Linear(2048, 8)
            self.experts = nn.ModuleList(nn.Sequential(nn.Linear(8, 8192), nn.Tanh()) for _ in range(8))

        def forward(self, x):
            scores = self.router(self.mix(x))
            total = scores.sum()
            for number, expert in enumerate(self.experts):
                {choose}
                total = total + expert(rows).sum()
            return total

    model = Mixture().cuda()
    for _ in range(2):
        model(torch.empty(TOKENS, 2048, device="cuda").normal_()).backward()
"""
_THRESHOLD = "rows = scores[scores.softmax(-1)[:, number] > 0.2]"
_LOW = {
    "threshold": [_THRESHOLD],
    "sigmoid": ["rows = scores[torch.where(scores.sigmoid()[:, number] > 0.3)]"],
    "skipped if empty": ["mask = scores[:, number] > 1", "if not mask.any(): continue", "rows = scores[mask]"],
    "count": ["count = int((scores[:, number] > 1).sum())", "rows = scores[:count]"],
    "histogram": ["rows = scores[: (scores.long().flatten().bincount(minlength=8)).tolist()[number]]"],
    "durations": ["rows = scores[:128].repeat_interleave(scores[:128, number].exp().round().long(), 0)"],
    "distinct": ["rows = scores[: len(scores[:, number].long().unique())]"],
    "on the host": ["sure = scores[:, number].detach().cpu().numpy() > 0.9", "rows = scores[sure.nonzero()[0]]"],
    "from a float": ["share = min(1, 0.1 * scores[0, number].item())", "rows = scores[: int(share * TOKENS)]"],
}


def _mixture(*lines):
    return _MIXTURE.format(choose=("\n" + 16 * " ").join(lines))


@pytest.mark.parametrize("kind", _LOW)
def test_no_pass_if_the_largest_selection_would_not_fit(tmp_path, kind):
    done = rehearse(tmp_path, _mixture(*_LOW[kind]), "--gpu", "2GiB").inconclusive("`--values exact`")
    assert "tensors at train.py:19, and at their largest the job needs about" in done.report["summary"]
    assert done.report["findings"] == []


def test_a_pass_if_it_would(tmp_path):
    done = rehearse(tmp_path, _mixture(_THRESHOLD)).passed()
    assert "train.py:19; at their largest the job needs about 2.5" in done.not_checked


def test_a_selection_that_was_taken_to_be_everything_causes_no_failure(tmp_path):
    source = _mixture("rows = scores[scores[:, number].relu() > 0]")
    done = rehearse(tmp_path, source, "--gpu", "2GiB").inconclusive("may be the rehearsal's doing")
    assert [finding["confidence"] for finding in done.report["findings"]] == ["possible"]


def test_a_job_that_is_too_large_for_any_selection_still_fails(tmp_path):
    source = _mixture("rows = torch.cat([scores[scores[:, number].relu() > 0], scores])")
    rehearse(tmp_path, source, "--gpu", "2300MiB").failed("oom-capacity")


def test_checks_and_loops_that_shrink_their_selection_do_not_stop_a_pass(tmp_path):
    checks = "assert not (scores > 1e4).any()", "if (scores < -1e4).sum() > 0: raise ValueError"
    loop = "left = scores[:, 0]", "while len(left) > 1: left = left[1:][left[1:] < 0.4]"
    rehearse(tmp_path, _mixture(*checks, *loop, _THRESHOLD)).passed()


def test_counts_that_a_custom_kernel_writes_are_bounded(tmp_path):
    kernel = """
    import triton
    import triton.language as tl

    @triton.jit
    def route(order, counts):
        tl.store(order, 1)
        tl.store(counts, 1)
    """
    made = "order, counts = (torch.empty(size, dtype=torch.int32, device='cuda') for size in (8 * TOKENS, 8))"
    source = _mixture(made, "route[(1,)](order, counts)", "rows = scores[order[: counts.tolist()[number]]]")
    rehearse(tmp_path, kernel + source, "--gpu", "2GiB").inconclusive("at their largest the job needs about")


@pytest.mark.slow
def test_fit_answers_for_the_largest_selection(tmp_path):
    write(tmp_path / "train.py", _mixture(_THRESHOLD))
    options = "--gpu", "4GiB", "--vary", "TOKENS=8192:65536", "--json", "fit.json"
    done = cudamedic("fit", *options, "train.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert 8192 <= json.loads((tmp_path / "fit.json").read_text())["fits"]["TOKENS"] < 16384
