"""A sound job that makes many kinds of CUDA call. Each check holds on two GPUs, so it must hold without any."""

import copy
import io
import threading
import traceback

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import rnn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

FIRST, SECOND, CPU = map(torch.device, ("cuda:0", "cuda:1", "cpu"))


def check(function):
    try:
        function()
    except Exception:
        print("failed", function.__name__, traceback.format_exc())
    else:
        print("held", function.__name__)


@check
def the_machine():
    assert torch.cuda.is_available()
    assert torch.cuda.device_count() == torch.accelerator.device_count() == 2
    assert torch.cuda.get_device_name(1) == "Tesla T4"
    assert torch.cuda.get_device_capability() == (7, 5)
    assert torch.accelerator.current_accelerator().type == "cuda"
    assert not torch.cuda.is_bf16_supported(including_emulation=False)
    kept = torch.ones(1 << 18, device="cuda")
    assert torch.cuda.max_memory_allocated() >= torch.cuda.memory_allocated() >= kept.nbytes
    assert torch.cuda.mem_get_info()[1] == torch.cuda.get_device_properties(0).total_memory
    torch.cuda.empty_cache()


@check
def moves_copy():
    host = torch.zeros(3)
    moved = host.cuda().add_(1)
    assert (host.tolist(), moved.tolist()) == ([0, 0, 0], [1, 1, 1])
    assert moved.cuda() is moved and moved.to("cuda:0") is moved
    assert [x.device for x in (moved, moved.to("cuda:1"), moved.to(1), moved.cpu())] == [FIRST, SECOND, SECOND, CPU]
    assert [x.device for x in (host.to(moved), host.type_as(moved), moved[1:], moved.double())] == [FIRST] * 4
    assert host.to("cuda", torch.half, non_blocking=True).dtype == torch.half
    assert not torch.zeros(1, requires_grad=True).cuda().is_leaf
    assert "cuda:0" in repr(moved)
    assert nn.Linear(2, 2).to(1).weight.device == SECOND


@check
def factories():
    like = torch.ones(2, device="cuda:1")
    made = [torch.tensor([1.0], device=SECOND), torch.as_tensor(np.ones(2), device=1), torch.eye(2, device=SECOND)]
    made += [torch.randn_like(like), like.new_zeros(2), like.new_tensor([1]), like.new(2), like.new([1.0])]
    made += [torch.arange(3, device=like.device), torch.randint(5, (2,), device=1), torch.normal(like, like)]
    with torch.cuda.device(1):
        made += [torch.zeros(1, device="cuda"), torch.cuda.FloatTensor(2, 2)]
    with torch.device("cuda:1"):
        made += [nn.Linear(2, 2).weight, torch.tensor(1), torch.rand(2)]
    assert {tensor.device for tensor in made} == {SECOND}
    assert torch.zeros_like(like, device="cpu").device == CPU
    assert torch.tensor([1.0], device="cuda", requires_grad=True).is_leaf
    with torch.device("meta"):
        assert torch.ones(2).is_meta


@check
def types_by_name():
    tensor = torch.ones(2).type(torch.cuda.LongTensor)
    assert tensor.type() == "torch.cuda.LongTensor" and isinstance(tensor, torch.cuda.LongTensor)
    assert tensor.type("torch.FloatTensor").device == CPU
    torch.set_default_device("cuda")
    assert torch.ones(1).is_cuda and torch.get_default_device().type == "cuda"
    torch.set_default_device(None)


@check
def generators():
    generator = torch.Generator(device="cuda")
    first, second = (torch.randn(4, device="cuda", generator=generator.manual_seed(1)) for _ in range(2))
    assert torch.equal(first, second) and generator.device.type == "cuda"
    assert isinstance(torch.default_generator, torch.Generator)
    with torch.random.fork_rng(devices=[0]):
        torch.cuda.manual_seed_all(3)
        assert torch.cuda.initial_seed() == 3


@check
def autocast_has_cudas_rules():
    layer, features = nn.Linear(4, 4).cuda(), torch.randn(2, 4, device="cuda")
    with torch.autocast("cuda"):
        narrow = layer(features)
        assert narrow.dtype == nn.GRU(4, 4).cuda()(features)[0].dtype == torch.half
        wide = [narrow.softmax(1), narrow.sum(), narrow.exp(), F.layer_norm(narrow, [4]), F.mse_loss(narrow, features)]
        assert {tensor.dtype for tensor in wide} == {torch.float32}
        assert torch.dot(narrow[0], features[0]).dtype == torch.float32
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32
    with torch.autocast("cuda", torch.bfloat16), torch.inference_mode():
        assert layer(features).dtype == torch.bfloat16


@check
def kernels_that_the_cpu_lacks():
    assert torch.histc(torch.tensor([0, 1, 1], device="cuda"), 2, 0, 1).tolist() == [1, 2]
    assert F.avg_pool3d(torch.ones(1, 1, 2, 2, 2, device="cuda").half(), 2).dtype == torch.half
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        assert F.scaled_dot_product_attention(*torch.ones(3, 1, 2, 4, 8, device="cuda")).is_cuda


@check
def types_that_only_the_cpu_takes():
    counts, halves = torch.ones(2, 2, dtype=torch.long), torch.ones(2, 2, 2, dtype=torch.half)
    for function, *inputs in [
        (torch.matmul, counts, counts),
        (torch.matmul, counts, counts[0]),
        (torch.matmul, counts[0], counts[0]),
        (F.layer_norm, halves, [2], torch.ones(2)),
        (F.group_norm, halves, 1, torch.ones(2), torch.ones(2)),
    ]:
        function(*inputs)
        try:
            function(*(each.cuda() if torch.is_tensor(each) else each for each in inputs))
        except RuntimeError as error:
            assert "not implemented for 'Long'" in str(error) or "Half but found Float" in str(error)
        else:
            raise AssertionError(f"{function.__name__} took them")


@check
def lazy_modules():
    for layer in (nn.LazyLinear(2).cuda(), nn.LazyLinear(2).to("cuda"), nn.LazyBatchNorm1d().cuda()):
        layer(torch.randn(4, 3, device="cuda")).sum().backward()
        assert layer.weight.is_cuda and layer.weight.grad.is_cuda


@check
def training_in_mixed_precision():
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 2)).cuda()
    images = torch.randn(32, 1, 4, 4)
    loader = DataLoader(TensorDataset(images, (images.mean((1, 2, 3)) > 0).long()), 32, pin_memory=True, num_workers=1)
    optimizer, scaler, losses = torch.optim.AdamW(model.parameters(), 0.05, fused=True), torch.GradScaler("cuda"), []
    for features, labels in list(loader) * 12:
        with torch.autocast("cuda"):
            scores = checkpoint(model, features.cuda(non_blocking=True), use_reentrant=False)
            loss = F.cross_entropy(scores, labels.cuda())
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    assert scaler.is_enabled() and losses[-1] < losses[0] / 2


@check
def checkpoints():
    model, file = nn.Linear(2, 2).to("cuda:1"), io.BytesIO()
    torch.save(model.state_dict(), file)
    places = [(None, SECOND), ("cpu", CPU), (FIRST, FIRST), ({"cuda:1": "cuda:0"}, FIRST)]
    for location, device in [*places, (lambda storage, _: storage.cuda(0), FIRST)]:
        weight = torch.load(io.BytesIO(file.getvalue()), map_location=location)["weight"]
        assert weight.device == device and torch.equal(weight.cpu(), model.weight.cpu())
    twins = copy.deepcopy([model.weight, model.bias.detach()])
    assert [twin.device for twin in twins] == [SECOND] * 2 and torch.equal(twins[1], model.bias)


@check
def data_parallel_splits_the_batch():
    seen = []

    class Model(nn.Linear):
        def forward(self, features):
            seen.append((features.device.index, len(features)))
            return super().forward(features)

    model = nn.DataParallel(Model(2, 1).cuda())
    model(torch.ones(5, 2)).sum().backward()
    assert sorted(seen) == [(0, 3), (1, 2)]
    assert model.module.bias.grad.tolist() == [5]


@check
def sequences():
    packed = rnn.pack_padded_sequence(torch.randn(5, 2, 3, device="cuda"), [5, 2])
    output, _ = nn.LSTM(3, 4).cuda()(packed)
    assert rnn.pad_packed_sequence(output)[0].shape == (5, 2, 4)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).cuda().eval()
    with torch.no_grad():
        assert encoder(torch.randn(2, 3, 4, device="cuda")).is_cuda
    assert F.one_hot(torch.tensor([1], device="cuda"), 2).tolist() == [[0, 1]]


@check
def streams_and_threads():
    stream, (start, end) = torch.cuda.Stream(), (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    with torch.cuda.stream(stream):
        tensor = torch.ones(2).pin_memory().cuda(non_blocking=True)
    torch.cuda.current_stream().wait_stream(stream)
    tensor.record_stream(stream)
    end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) >= 0
    results = []
    thread = threading.Thread(target=lambda: results.append(tensor * 2))
    thread.start()
    thread.join()
    assert results[0].is_cuda


@check
def scripts_and_sparse_tensors():
    @torch.jit.script
    def shifted(tensor):
        return tensor + torch.ones(2, device=tensor.device)

    assert shifted(torch.ones(2, device="cuda")).tolist() == [2, 2]
    sparse = torch.eye(2).to_sparse().cuda()
    assert torch.sparse.mm(sparse, torch.ones(2, 1, device="cuda")).is_cuda
