"""Where the memory goes: in the JSON report, on the web page, and in the allocator's snapshot."""

import html.parser
import os
import pickle
import shutil
import subprocess
import sys

import pytest
from product import cudamedic, rehearse, write

MIB = 1 << 20
HOSTILE = "<script>document.title='run'</script><img src=//localhost/x>"
# Each layer has 64 MiB of weights, and a batch is 256 MiB.
JOB = f"""
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(4096, 4096, bias=False), nn.Tanh()) for _ in range(3))
        self.add_module("<b>&amp;", nn.Linear(4096, 1024, bias=False))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)  # {HOSTILE}
        return getattr(self, "<b>&amp;")(x)

model = Net().cuda()
optimizer = torch.optim.Adam(model.parameters(), fused=True)
x = torch.randn(16384, 4096, device="cuda")
for step in range(3):
    model(x).sum().backward()
    optimizer.step()
print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())
"""
WEIGHTS_MIB = 3 * 64 + 16


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tight")
    options = ("--gpu", "t4", "--busy", "0=12150MiB", "--html", "page.html", "--snapshot", "history.pickle")
    return folder, rehearse(folder, JOB, *options)


@pytest.mark.xdist_group("breakdown")
class TestATightJob:
    def test_the_parts_are_those_of_the_arithmetic_and_add_up(self, tight):
        [gpu] = tight[1].report["memory"]
        breakdown = gpu["breakdown"]
        parts = {kind: round(size / MIB) for kind, size in breakdown["parts"].items()}
        assert parts["weights"] == parts["gradients"] == WEIGHTS_MIB
        assert (parts["optimizer_state"], parts["inputs"], parts["activations"]) == (2 * WEIGHTS_MIB, 256, 3 * 256)
        assert sum(breakdown["parts"].values()) == breakdown["total_bytes"] == gpu["peak_process_bytes"]
        tensors = sum(size for kind, size in breakdown["parts"].items() if kind not in ("slack", "context"))
        assert tensors == pytest.approx(gpu["peak_allocated_bytes"], abs=MIB)
        assert (breakdown["phase"], breakdown["step"]) == ("backward", 2)
        assert [module["name"] for module in breakdown["modules"][:2]] == ["blocks.*.0", "blocks.*.1"]
        assert any("x = block(x)" in line["location"]["source"] for line in breakdown["lines"][:2])

    def test_it_is_a_warning(self, tight):
        tight[1].warned("oom-capacity", says=["tight"])
        [estimate] = tight[1].report["memory"][0]["breakdown"]["estimates"]
        assert (estimate["name"], estimate["low_bytes"], estimate["high_bytes"]) == ("context", 135 * MIB, 405 * MIB)

    def test_the_snapshot_is_one_that_pytorch_reads(self, tight):
        snapshot = pickle.loads((tight[0] / "history.pickle").read_bytes())
        live = peak = 0
        for entry in snapshot["device_traces"][0]:
            live += {"alloc": 1, "free_completed": -1}.get(entry["action"], 0) * entry["size"]
            peak = max(peak, live)
        assert peak == pytest.approx(tight[1].report["memory"][0]["peak_allocated_bytes"], abs=MIB)
        names = {frame["name"] for entry in snapshot["device_traces"][0] for frame in entry["frames"]}
        assert {"activations of blocks.1.1", "optimizer state of blocks.0.0"} <= names

    def test_the_page_keeps_the_jobs_text_as_text_in_a_browser(self, tight, tmp_path):
        browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
        if browser is None:
            pytest.skip("no Chromium is on the PATH")
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
        line = [browser, "--headless", "--disable-gpu", *quiet, *["--no-sandbox"] * (os.geteuid() == 0)]
        line += [f"--user-data-dir={tmp_path}", "--dump-dom", (tight[0] / "page.html").as_uri()]
        page = Page(subprocess.run(line, capture_output=True, text=True, check=True, timeout=200).stdout)
        assert {"svg", "polygon"} <= page.tags
        assert "<code>" not in page.text
        assert not page.tags & {"script", "img", "link", "a"}
        assert all(text in page.text for text in (HOSTILE, "<b>&amp;", "optimizer state 416 MiB", "left by others"))


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_a_job_that_runs_out_is_broken_down_whole(tmp_path):
    rehearsal = rehearse(tmp_path, JOB, "--gpu", "1GiB")
    rehearsal.failed("oom-capacity")
    [gpu] = rehearsal.report["memory"]
    assert gpu["breakdown"]["total_bytes"] == gpu["needed_bytes"] > 2000 * MIB
    assert round(gpu["breakdown"]["parts"]["optimizer_state"] / MIB) == 2 * WEIGHTS_MIB


def test_the_probe_does_not_move_the_jobs_own_figures(tmp_path):
    source = """
        layer = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
        model = nn.Sequential(nn.Embedding(500, 64), nn.TransformerEncoder(layer, 2), nn.Linear(64, 500)).cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        for step in range(7):
            tokens = torch.randint(500, (8, 20 + 9 * step)).cuda()
            with torch.autocast("cuda"):
                F.cross_entropy(model(tokens).transpose(1, 2), tokens).backward()
            if step % 2:
                optimizer.step()
                optimizer.zero_grad()
        stats = torch.cuda.memory_stats()
        print(stats["allocation.all.allocated"], stats["allocated_bytes.all.peak"], stats["reserved_bytes.all.peak"])
    """
    write(tmp_path / "train.py", source)
    unwatched = cudamedic("emulate", "--gpu", "t4", "--", sys.executable, "train.py", cwd=tmp_path).stdout
    assert int(unwatched.split()[0]) > 1000
    assert rehearse(tmp_path, source).passed().printed == unwatched.splitlines()


def test_memory_that_was_not_seen_is_named(tmp_path):
    source = """
        import random
        model = nn.LSTM(512, 512, batch_first=True).cuda()
        texts = [torch.zeros(64, 200 + 7 * number, 512, device="cuda") for number in range(5)]
        for step in range(10**6):
            out = model(random.choice(texts))[0]
            out[out[:, :, 0] > 0].sum().backward()
    """
    gaps = rehearse(tmp_path, source).passed().not_checked
    assert "sizes of tensors at train.py:12" in gaps
    assert "those seen ran from 200 to 228" in gaps


def test_a_job_may_record_its_own_history(tmp_path):
    source = """
        x = torch.ones(1000, device="cuda")
        torch.cuda.memory._record_memory_history()
        for _ in range(5000):
            y = x + 1
        print(sum(entry["action"] == "alloc" for entry in torch.cuda.memory._snapshot()["device_traces"][0]))
    """
    assert rehearse(tmp_path, source).passed().printed == ["5000"]


STEADY = """
import collections
model = nn.Sequential(*(layer for _ in range(8) for layer in (nn.Linear(2048, 2048), nn.ReLU(inplace=True)))).cuda()
optimizer = torch.optim.Adam(model.parameters())
recent = collections.deque(maxlen=30)
for step in range(400):
    x = torch.empty(8192, 2048, device="cuda").normal_()
    recent.append(model(x).detach()[:, :64].clone())
    model(x).sum().backward()
    if step == 390:
        {late}
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.mark.parametrize("options", [["--full"], []])
@pytest.mark.parametrize("late", ["model(x.repeat(3, 1))", "torch.empty(10**9, device='cuda')"])
def test_a_late_peak_is_broken_down_as_if_every_step_had_been_read(tmp_path, late, options):
    """`--snapshot` needs all of the allocator's history."""
    source = STEADY.format(late=late)
    skimmed, read = (
        rehearse(tmp_path, source, *options, *more).passed().report["memory"][0]["breakdown"]
        for more in ([], ["--snapshot", "history.pickle"])
    )
    assert len(set(skimmed["timeline"]["step"])) < len(set(read["timeline"]["step"])) or not options
    for key in ("parts", "modules", "lines", "step"):
        assert skimmed[key] == read[key]
    assert round(read["parts"]["optimizer_state"] / MIB) == 2 * round(read["parts"]["gradients"] / MIB) == 256


def test_no_batch_size_is_advised_from_a_need_that_is_only_a_lower_bound(tmp_path):
    source = """
        model = nn.Sequential(nn.Linear(8, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU()).cuda()
        hidden = model(torch.randn(70_000, 8).cuda())
        raise SystemExit(1)
    """
    finding = rehearse(tmp_path, source, "--gpu", "2GiB").failed("oom-capacity", says=["at least"])
    assert "cannot say by how much" in finding["fixes"][0]["text"]
    assert not any("cut the batch" in fix["text"] for fix in finding["fixes"])
