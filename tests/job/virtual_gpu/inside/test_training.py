"""Whole training loops, and the tools around them."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Tagger(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.embed, self.body, self.head = nn.Embedding(20, 16), body, nn.Linear(16, 4)

    def forward(self, tokens):
        features = self.body(self.embed(tokens))
        return self.head((features[0] if isinstance(features, tuple) else features).mean(1))


def cnn():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 4))


MODELS = {
    "cnn": lambda: (cnn(), torch.randn(8, 3, 8, 8)),
    "lstm": lambda: (Tagger(nn.LSTM(16, 16, 2, batch_first=True)), torch.randint(20, (8, 6))),
    "transformer": lambda: (
        Tagger(nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True)),
        torch.randint(20, (8, 6)),
    ),
}


def train(model, inputs, device, make_optimizer=lambda weights: torch.optim.SGD(weights, 0.1, 0.9), dtype=None):
    model = copy.deepcopy(model).to(device)
    optimizer = make_optimizer(model.parameters())
    scaler = torch.amp.GradScaler(init_scale=256.0, enabled=dtype == torch.float16)
    losses, first_weights = [], next(model.parameters()).detach().clone()
    for _ in range(3):
        optimizer.zero_grad()
        with torch.autocast("cuda", dtype, enabled=dtype is not None):
            loss = F.cross_entropy(model(inputs.to(device)), torch.arange(8, device=device) % 4)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    assert not torch.equal(next(model.parameters()), first_weights)  # the losses may round to one bfloat16
    return losses


@pytest.mark.parametrize("name", MODELS)
def test_three_steps_give_the_cpu_losses(name):
    model, inputs = MODELS[name]()
    assert train(model, inputs, "cuda") == pytest.approx(train(model, inputs, "cpu"), abs=1e-5)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_follows_float32(name, dtype):
    if dtype == torch.bfloat16 and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this card has no bfloat16")
    model, inputs = MODELS[name]()
    assert train(model, inputs, "cuda", dtype=dtype) == pytest.approx(train(model, inputs, "cpu"), abs=0.03)


@pytest.mark.parametrize("options", [{}, {"fused": True}, {"foreach": False}, {"amsgrad": True, "capturable": True}])
def test_adamw_variants(options):
    model, inputs = MODELS["lstm"]()
    on_cpu = train(model, inputs, "cpu", lambda weights: torch.optim.AdamW(weights, 0.01, amsgrad="amsgrad" in options))
    assert train(model, inputs, "cuda", lambda weights: torch.optim.AdamW(weights, 0.01, **options)) == pytest.approx(
        on_cpu, abs=1e-4
    )


def test_grad_scaler_skips_a_step_that_overflows():
    layer = nn.Linear(4, 1).cuda()
    before = layer.weight.clone()
    optimizer, scaler = torch.optim.SGD(layer.parameters(), 0.1), torch.amp.GradScaler(init_scale=2.0**30)
    with torch.autocast("cuda"):
        loss = layer(torch.ones(2, 4, device="cuda")).float().sum()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert torch.equal(layer.weight, before)
    assert scaler.get_scale() == 2.0**29


def test_data_parallel_gives_the_gradients_of_one_gpu():
    model, inputs = MODELS["lstm"]()
    assert torch.cuda.device_count() == 2
    assert train(nn.DataParallel(model), inputs, "cuda") == pytest.approx(train(model, inputs, "cpu"), abs=1e-5)


def test_pinned_and_forked_loader():
    data = torch.arange(20.0)
    torch.zeros(1, device="cuda")
    batches = [x for (x,) in DataLoader(TensorDataset(data), 6, num_workers=2, pin_memory=True)]
    assert all(batch.is_pinned() for batch in batches)
    assert torch.cat([batch.cuda(non_blocking=True) for batch in batches]).tolist() == data.tolist()


def test_save_and_load_keep_values_and_devices():
    file, values = io.BytesIO(), torch.randn(3, 4)
    torch.save({"x": values.to("cuda:1")}, file)
    file.seek(0)
    loaded = torch.load(file)["x"]
    assert loaded.device == torch.device("cuda:1")
    assert torch.equal(loaded.cpu(), values)


def test_printing_shows_the_values():
    assert repr(torch.tensor([1.5, -200.25], device="cuda") * 2) == "tensor([   3.0000, -400.5000], device='cuda:0')"


def test_random_numbers_follow_the_gpu_generator_alone():
    cpu_state = torch.get_rng_state()
    torch.cuda.manual_seed(3)
    first, second = torch.randn(1000, device="cuda"), torch.randn(1000, device="cuda")
    torch.cuda.manual_seed(3)
    assert torch.equal(torch.randn(1000, device="cuda"), first)
    assert not torch.equal(first, second)
    assert first.std().item() == pytest.approx(1, abs=0.1)
    assert sorted(torch.randperm(9, device="cuda").tolist()) == list(range(9))
    assert torch.equal(torch.get_rng_state(), cpu_state)


@pytest.mark.parametrize(
    "mix",
    [
        lambda gpu, cpu: gpu + cpu,
        lambda gpu, cpu: cpu[gpu.long()],
        lambda gpu, cpu: cpu[gpu > 0],
        lambda gpu, cpu: torch.isin(gpu, cpu),
        lambda gpu, cpu: torch.stack([gpu.sum(), cpu.sum()]),
        lambda gpu, cpu: gpu + gpu.to("cuda:1"),
        lambda gpu, cpu: torch.linalg.solve(gpu.diag(), cpu),
    ],
)
def test_mixed_devices_fail_as_on_cuda(mix):
    with pytest.raises(RuntimeError, match="device"):
        mix(torch.ones(3, device="cuda"), torch.ones(3))


def test_gradients_are_still_added_in_place():
    """A dispatch mode would stop that, and move the job's memory figures."""
    x = torch.ones(1 << 20, device="cuda", requires_grad=True)
    y = x * 1
    loss = (y * 2).sum() + (y * 3).sum()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    loss.backward()
    assert torch.cuda.max_memory_allocated() - before < 2.5 * x.nbytes
