"""`cudamedic fit`, through the real command. A fit costs one import of torch, so each checks many things."""

import re
import sys

import pytest
from product import ROOT, cudamedic, rehearse_target, write
from search.fit.fitting import BLOCKS, fit

MIB = 1 << 20


def test_the_loaders_batch_size_and_the_remedies(tmp_path):
    write(tmp_path / "train.py", BLOCKS + """
    import os, sys
    assert not os.path.exists("last.pt"), "this trial would resume another's"
    data = TensorDataset(torch.randn(1, 256, 8).expand(800, -1, -1))
    for (x,) in DataLoader(data, int(sys.argv[1])):
        step(x)
    model.eval()
    for (x,) in DataLoader(TensorDataset(torch.randn(8, 256, 8)), batch_size=4):
        model(x.cuda())
    torch.save({}, "last.pt")
    """)  # fmt: skip
    report, done = fit(tmp_path, "--headroom", "0", "--html", "fit.html", "train.py", "400")
    largest, [curve] = report["fits"]["batch_size"], report["curves"]
    page = (tmp_path / "fit.html").read_text()
    assert page.count("<circle") == sum(bool(point["needed_bytes"]) for point in curve["points"]) > 1
    assert (report["findings"], f"={largest}, in full: fits" in done.stderr) == ([], True)
    larger = rehearse_target(tmp_path, "--gpu", "512MiB", "train.py", largest * 105 // 100)
    assert [finding["cause"] for finding in larger.report["findings"]] == ["oom-capacity"]
    assert not (tmp_path / "last.pt").exists()
    assert "has a batch size of its own, which stayed at 4" in "".join(report["notes"])

    plan = curve["accumulation"]
    assert (curve["written"], curve["bound"], plan["batch_size"] * plan["steps"]) == (400, "memory", 400)
    assert plan["batch_size"] <= largest

    remedies = {remedy["id"]: remedy for remedy in report["remedies"]}
    helping = [remedy for remedy in report["remedies"] if remedy["effect"] == "helps"]
    assert {remedy["id"]: remedy["changes_results"] for remedy in helping} == {
        "checkpointing": False,
        "mixed-precision": True,
        "freezing": True,
    }
    assert helping == sorted(helping, key=lambda remedy: -remedy["saved_bytes"])
    assert 380 * MIB < remedies["checkpointing"]["saved_bytes"] < 410 * MIB  # two blocks' 400 x 512 KiB
    assert 330 * MIB < remedies["mixed-precision"]["saved_bytes"] < 360 * MIB  # half of 7 x 100 MiB
    assert (remedies["fused-optimizer"]["effect"], remedies["no-grad"]["effect"]) == ("not-applicable", "no-help")
    assert f"batch_size: {largest} is the largest that fits" in done.stderr

    fields = {*report, *curve, *curve["points"][0], *plan, *helping[0]}
    pages = "".join((ROOT / "docs" / page).read_text() for page in ("fit.md", "report.md"))
    assert fields - set(re.findall(r"`(\w+)`", pages)) == set()


@pytest.mark.slow
def test_several_names_in_a_package(tmp_path):
    write(tmp_path / "job" / "config.py", "CONFIG = {'length': 256, 'log_every': 10}", preamble="")
    write(tmp_path / "job" / "train.py", """
    import argparse
    from .config import CONFIG
    parser = argparse.ArgumentParser()
    parser.add_argument("-b", "--batch-size", type=int, default=16)
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--side", type=int, default=32)
    args = parser.parse_args()
    table = nn.Embedding(1024, 8).cuda()
    table(torch.arange(args.rows).cuda())
    image = torch.empty(args.side, args.side, 64, device="cuda").view(args.side // 32, 32, -1, args.side)
    x = table(torch.zeros(args.batch_size, CONFIG["length"], dtype=torch.long).cuda())
    (x @ x.mT).softmax(-1).sum().backward()
    """)  # fmt: skip
    names = ["batch-size=1:4096", "length=16:9000", "log_every=1:100", "rows=1:5000", "side=32:9000"]
    report, _ = fit(tmp_path, "--no-remedies", *(f"--vary={name}" for name in names), "-m", "job.train", "-b", "32")
    fits, curves = report["fits"], {curve["name"]: curve for curve in report["curves"]}
    assert [curve["bound"] for curve in curves.values()] == ["memory", "memory", "no-effect", "failure", "memory"]
    assert (fits["log_every"], fits["rows"], fits["side"] % 32) == (None, 1024, 0)
    assert "index-out-of-range" in curves["rows"]["explanation"]
    # Memory is linear in the one and quadratic in the other.
    assert 0.9 < (fits["length"] / 256) ** 2 / (fits["batch-size"] / 32) < 1.1
    assert (report["stronger_lever"], curves["batch-size"]["written"]) == ("length", 32)
    assert report["room_bytes"] == int(512 * MIB * 0.95)


def test_a_peak_that_quick_trials_miss_is_caught_by_the_confirmation(tmp_path):
    write(tmp_path / "train.py", """
    size = 10
    weight = torch.ones(1, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    torch.ones(2048, 2048, device="cuda").matrix_power(2)  # so that the job is large, and no image is uploaded
    for scale in [1] * 120 + [2] + [1] * 5:
        torch.empty(2, 4, 1024, 1024).cuda()  # enough work for a quick trial to end the loop
        torch.empty(scale * size << 20, dtype=torch.uint8, device="cuda")
        weight.sum().backward()
        optimizer.step()
    """)  # fmt: skip
    report, done = fit(tmp_path, "--no-remedies", "--vary", "size=1:1000", "train.py")
    assert "in full: does not fit" in done.stderr
    assert 120 < report["fits"]["size"] < 243  # twice that must fit in 486 MiB


@pytest.mark.slow
def test_when_nothing_fits_a_card_is_named(tmp_path):
    write(tmp_path / "train.py", """
    BATCH = 4
    model = nn.Sequential(*(nn.Linear(4096, 4096, bias=False, device="cuda") for _ in range(32)))
    optimizer = torch.optim.AdamW(model.parameters())
    for x in DataLoader(torch.randn(8, 4096), batch_size=BATCH):
        model(x.cuda()).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    """)  # fmt: skip
    report, _ = fit(tmp_path, "--gpu", "6GiB", "train.py", exit_code=1)
    assert (report["fits"], report["findings"][0]["cause"]) == ({"batch_size": None}, "oom-capacity")
    assert "weights 2 GiB, gradients 2 GiB, optimizer state 4 GiB" in report["advice"][0]
    assert report["smallest_card"] == "rtx3060"  # 10 GiB with AdamW's temporaries, a context, and 5% free
    fused = next(remedy for remedy in report["remedies"] if remedy["id"] == "fused-optimizer")
    assert abs(fused["saved_bytes"] - 2048 * MIB) < 5 * MIB


@pytest.mark.slow
def test_the_dataset_bounds_the_batch_and_no_grad_is_measured(tmp_path):
    source = BLOCKS + """
    for x in DataLoader(torch.randn(41, 256, 8), batch_size=8, drop_last=True):
        step(x)
    model.eval()
    model(torch.randn(100, 256, 8).cuda())
    """  # fmt: skip
    write(tmp_path / "train.py", source)
    report, _ = fit(tmp_path, "train.py")
    assert (report["fits"], report["curves"][0]["bound"]) == ({"batch_size": 41}, "dataset")
    no_grad = next(remedy for remedy in report["remedies"] if remedy["id"] == "no-grad")
    assert 95 * MIB < no_grad["saved_bytes"] < 110 * MIB  # two blocks' 100 x 512 KiB


def test_a_job_that_fails_for_another_reason_gets_no_number(tmp_path):
    write(tmp_path / "train.py", "size = 4\ntorch.ones(size).cuda() + torch.ones(size)")
    report, _ = fit(tmp_path, "--vary", "size=1:8", "train.py", exit_code=1)
    assert (report["fits"], report["findings"][0]["cause"]) == ({"size": None}, "device-mismatch")
    assert "fails for another reason" in report["summary"]


def test_a_name_that_the_script_lacks(tmp_path):
    write(tmp_path / "train.py", "seq_len = 4\ntorch.ones(seq_len).cuda()")
    done = cudamedic("fit", "--gpu", "t4", "--vary", "seq_length=1:8", "train.py", cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr.endswith("the job has no such flag, argument or variable (did you mean seq_len?)\n")


@pytest.mark.slow
def test_a_command_that_cannot_be_forked(tmp_path):
    write(tmp_path / "train.py", "import os\ntorch.empty(int(os.environ['MIB']) << 18, device='cuda')")
    command = ["env", "MIB=900", sys.executable, "train.py"]
    report, _ = fit(tmp_path, "--no-remedies", "--vary", "MIB=100:100", "--", *command)
    assert report["fits"] == {"MIB": 100}


def test_every_option_is_described():
    options = set(re.findall(r"--[a-z-]+", cudamedic("fit", "--help").stdout)) - {"--help"}
    pages = "".join((ROOT / "docs" / page).read_text() for page in ("fit.md", "rehearse.md", "settings.md"))
    assert options - set(re.findall(r"--[a-z-]+", pages)) == set()


@pytest.mark.slow
def test_the_server_keeps_to_one_thread_though_objects_are_frozen(tmp_path):
    """Python 3.12 freezes some of its own. A trial would hang if the server had used OpenMP's threads."""
    library = "import gc\ngc.freeze()\nimport torch\nthreads = torch.get_num_threads()"
    write(tmp_path / "site-packages" / "freezing.py", library, preamble="")
    job = "import freezing, sys, torch\nassert freezing.threads == 1\ntorch.empty(int(sys.argv[2]), device='cuda')"
    write(tmp_path / "train.py", job, preamble="")
    arguments = "fit", "--gpu", "t4", "--no-remedies", "--vary", "--size=8:8", "train.py", "--size", "8"
    variables = {"PYTHONPATH": str(tmp_path / "site-packages"), "OMP_NUM_THREADS": "2"}
    done = cudamedic(*arguments, cwd=tmp_path, env=variables)
    assert done.returncode == 0, done.stderr
