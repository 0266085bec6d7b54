"""Each kind of fault gets the patch that an expert would write, or none."""

import json
import re
import subprocess
import sys

import pytest
import warm
from product import ENVIRONMENT, ROOT, cudamedic, write
from search.fix.fixing import fix, patched_as_shown

BENCHMARKS = ROOT / "benchmarks"
SCRIPTS = [
    name for file in sorted(BENCHMARKS.glob("faulty/*.txt")) for name in re.findall(r"#### (\S+)", file.read_text())
]
NOT_RIGHT = {
    "missed": "counts-in-place",
    "held-wrong": "fixed-critics large-perceptual-loss target-network",
    "held": """
        agent-batchnorm datamodule-last-batch float-mask-as-index forked-process frozen-features gan-labels get-loader
        heads-comprehension integer-attention-mask learnable-temperature loader-kwargs loss-with-weights predict-one
        shared-criterion unet-blocks
    """,
}


def test_faults_of_placement_and_type(tmp_path):
    source = """
        import numpy as np
        device = torch.device("cuda")
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.linear = nn.Linear(4, 4)
        -|        self.mean = torch.ones(4)
        +|        self.register_buffer("mean", torch.ones(4), persistent=False)
            def forward(self, x):
                return self.linear(x - self.mean)
        net = Net().to(device)
        -|inputs = torch.from_numpy(np.ones((2, 4))).to(device)
        +|inputs = torch.from_numpy(np.ones((2, 4))).float().to(device)
        -|targets = torch.zeros(2, 4)
        +|targets = torch.zeros(2, 4, device=device)
        outputs = net(inputs)
        F.mse_loss(outputs, targets).backward()
        -|generator = torch.Generator()
        +|generator = torch.Generator(device=device)
        torch.randn(2, device=device, generator=generator)
    """
    fixed = patched_as_shown(tmp_path, source)
    assert fixed.mended == ["unregistered-tensor", "device-mismatch", "device-mismatch"]


def test_state_is_detached_between_steps_and_not_within_one(tmp_path):
    """No value is compared here, since the layer is too large to compute: the shape of the graph must tell."""
    source = """
        class Cell(nn.Linear):
            def forward(self, x):
                output = self.h = super().forward(x + self.h).tanh()
                return output
        cell = Cell(4096, 4096, device="cuda")
        cell.h = torch.zeros(4096, 4096, device="cuda")
        for sequence in torch.ones(2, 2, 1).cuda():
            outputs = [cell(x) for x in sequence]
            outputs[-1].mean().backward()
        +|    cell.h = cell.h.detach()
    """
    assert "the gradients then flow through less of the model" in patched_as_shown(tmp_path, source).said


def test_a_cast_does_not_turn_a_mask_into_rows_or_drop_fractions(tmp_path):
    source = """
        -|keep = torch.tensor([1.0, 0.0, 1.0], device="cuda")
        +|keep = torch.tensor([1.0, 0.0, 1.0], device="cuda", dtype=torch.bool)
        losses = torch.arange(3.0).cuda()
        losses[keep].sum()
        -|stars = torch.round(torch.rand(8).cuda() * 4)
        +|stars = torch.round(torch.rand(8).cuda() * 4).long()
        F.cross_entropy(torch.randn(8, 5).cuda(), stars)
    """
    patched_as_shown(tmp_path, source, "--unsafe")


def test_no_patch_leaves_a_weight_untrained(tmp_path):
    source = """
        encoder, head = nn.Linear(4, 4).cuda(), nn.Linear(4, 1).cuda()
        optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], lr=0.1)
        nodes = encoder(torch.randn(8, 4).cuda()).tanh()
        for _ in range(2):
            optimizer.zero_grad()
            head(nodes).pow(2).mean().backward()
            optimizer.step()
    """
    [rejection] = fix(tmp_path, source, "--apply", "--unsafe").refused("backward-twice").report["rejected"]
    assert rejection["reason"] == "some of the optimizer's weights then get no gradient"


SLOW_KINDS = {
    "a GPU that the mask renamed": (
        "2xt4",
        """
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        -|device = "cuda:1"
        +|device = "cuda:0"
        nn.Linear(2, 2).to(device)(torch.ones(2, device=device))
        """,
    ),
    "a GPU that does not exist": (
        "t4",
        """
        -|GPU = 3
        +|GPU = 0
        nn.Linear(2, 2).cuda(GPU)(torch.ones(2).cuda(GPU))
        """,
    ),
    "the current GPU": (
        "2xt4",
        """
        device = torch.device("cuda:1")
        +|torch.cuda.set_device(device)
        nn.Linear(2, 2).to(device)(torch.ones(2).cuda()).sum().backward()
        """,
    ),
    "a checkpoint of another machine": (
        "t4",
        """
        from unittest import mock
        model = nn.Linear(2, 2).cuda()
        with mock.patch("torch.serialization.location_tag", return_value="cuda:2"):
            torch.save(model.state_dict(), "old.pt")
        -|model.load_state_dict(torch.load("old.pt"))
        +|model.load_state_dict(torch.load("old.pt", map_location="cpu"))
        model(torch.ones(2).cuda())
        """,
    ),
    "the optimizer's state": (
        "t4",
        """
        model = nn.Linear(2, 2)
        +|model.cuda()
        optimizer = torch.optim.Adagrad(model.parameters())
        -|model.cuda()
        model(torch.ones(2).cuda()).sum().backward()
        optimizer.step()
        """,
    ),
    "a custom Function": (
        "t4",
        """
        class Product(torch.autograd.Function):
            @staticmethod
        +|    @torch.amp.custom_fwd(device_type="cuda")
            def forward(ctx, x, w):
                ctx.save_for_backward(x)
                return x @ w
            @staticmethod
        +|    @torch.amp.custom_bwd(device_type="cuda")
            def backward(ctx, grad):
                return None, ctx.saved_tensors[0].t() @ grad
        w = torch.ones(2, 2, device="cuda", requires_grad=True)
        with torch.autocast("cuda"):
            y = Product.apply(torch.ones(2, 2).cuda(), w)
        y.sum().backward()
        """,
    ),
    "a dataset on the GPU": (
        "t4",
        """
        -|data = TensorDataset(torch.ones(8, 2).cuda(), torch.ones(8, 2).cuda())
        +|data = TensorDataset(torch.ones(8, 2), torch.ones(8, 2))
        model = nn.Linear(2, 2).cuda()
        for x, y in DataLoader(data, 4, num_workers=1):
        +|    x, y = x.cuda(), y.cuda()
            F.mse_loss(model(x), y).backward()
        """,
    ),
    "a loss that is logged with its graph": (
        "2GiB",
        """
        model, total = nn.Linear(1024, 4096).cuda(), 0
        for step in range(1000):
            loss = model(torch.randn(1024, 1024, device="cuda")).tanh().mean()
            loss.backward(retain_graph=True)
        -|    total += loss
        +|    total += loss.item()
        """,
    ),
    "an evaluation with autograd on": (
        "2GiB",
        """
        +|@torch.no_grad()
        def evaluate(model):
            model.eval()
            return model(torch.randn(16384, 4096, device="cuda")).sum().item()
        evaluate(nn.Sequential(*(nn.Tanh() if n % 2 else nn.Linear(4096, 4096) for n in range(16))).cuda())
        """,
    ),
    "BCE under autocast": (
        "t4",
        """
        model, x = nn.Linear(2, 1).cuda(), torch.ones(4, 2).cuda()
        with torch.autocast("cuda"):
        -|    loss = F.binary_cross_entropy(model(x).sigmoid(), x[:, :1])
        +|    loss = F.binary_cross_entropy_with_logits(model(x), x[:, :1])
        loss.backward()
        """,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", SLOW_KINDS)
@pytest.mark.exhaustive
def test_a_patch_that_keeps_results(tmp_path, kind):
    gpu, source = SLOW_KINDS[kind]
    patched_as_shown(tmp_path, source, "--gpu", gpu)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_batch_size_is_the_one_that_fit_finds(tmp_path):
    source = """
        BATCH = 512
        model = nn.Sequential(nn.Linear(1, 4096), nn.Tanh()).cuda()
        for x in DataLoader(torch.ones(2048, 256, 1), batch_size=BATCH):
            model(x.cuda()).sum().backward()
    """
    fixed = fix(tmp_path, source, "--gpu", "2GiB").passed()
    [patch], [line] = fixed.report["patches"], fixed.added
    assert patch["changes_results"]
    fitted = cudamedic("fit", "--gpu", "2GiB", "--no-remedies", "--json", "-", "train.py", cwd=tmp_path)
    assert line == f"BATCH = {json.loads(fitted.stdout)['fits']['batch_size']}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.exhaustive] if at % 50 else []) for at, name in enumerate(SCRIPTS)]
)
def test_a_script_of_the_benchmark(name):
    line = [sys.executable, BENCHMARKS / "fixes.py", name]
    done = subprocess.run(line, env={**ENVIRONMENT, **warm.variables()}, capture_output=True, text=True)
    expected = next((outcome for outcome, names in NOT_RIGHT.items() if name in names.split()), "right")
    assert done.stderr.split()[0] == expected, done.stderr


def test_a_random_state_that_was_loaded_to_the_gpu_is_moved_back(tmp_path):
    source = """
        torch.save({"rng": torch.get_rng_state()}, "last.pt")
        state = torch.load("last.pt", map_location="cuda")
        torch.set_rng_state(state["rng"])
        torch.rand(2).cuda()
    """
    write(tmp_path / "train.py", source)
    assert cudamedic("fix", "--gpu", "t4", "--apply", "--unsafe", "train.py", cwd=tmp_path).returncode == 0
    assert 'torch.set_rng_state(state["rng"].cpu())' in (tmp_path / "train.py").read_text()
