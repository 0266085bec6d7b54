"""Each layer gives the CPU's outputs and gradients."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint
from torchvision import ops

CAPABILITY = torch.cuda.get_device_capability()


def run(module, inputs, device, call):
    module = copy.deepcopy(module).to(device)
    inputs = [x.detach().to(device).requires_grad_(x.is_floating_point()) for x in inputs]
    outputs = [y for y in tree_leaves(call(module, *inputs)) if torch.is_tensor(y) and y.requires_grad]
    sum((y * torch.linspace(-1, 2, y.numel()).view(y.shape).to(y)).sum() for y in outputs).backward()
    return outputs, [x.grad for x in inputs], [p.grad for p in module.parameters()], list(module.buffers())


def agree(module, *inputs, call=lambda module, *inputs: module(*inputs), tolerance=2e-4):
    on_gpu, on_cpu = (run(module, inputs, device, call) for device in ("cuda", "cpu"))
    torch.testing.assert_close(on_gpu, on_cpu, check_device=False, atol=tolerance, rtol=tolerance)


LAYERS = {
    "conv1d": (lambda: nn.Conv1d(4, 6, 3, stride=2, padding=1), (3, 4, 11)),
    "conv2d": (lambda: nn.Conv2d(4, 6, 3, dilation=2, groups=2), (3, 4, 9, 9)),
    "conv3d": (lambda: nn.Conv3d(2, 3, 2), (2, 2, 4, 4, 4)),
    "depthwise": (lambda: nn.Conv2d(4, 8, 3, groups=4), (3, 4, 7, 7)),
    "transposed": (lambda: nn.ConvTranspose2d(4, 6, 3, stride=2, output_padding=1), (3, 4, 5, 5)),
    "batch_norm_1d": (lambda: nn.BatchNorm1d(5), (8, 5)),
    "batch_norm_2d": (lambda: nn.BatchNorm2d(5), (4, 5, 3, 3)),
    "batch_norm_eval": (lambda: nn.BatchNorm2d(5).eval(), (4, 5, 3, 3)),
    "batch_norm_1d_eval": (lambda: nn.BatchNorm1d(5).eval(), (4, 5)),
    "instance_norm": (lambda: nn.InstanceNorm2d(3, affine=True, track_running_stats=True), (2, 3, 4, 4)),
    "group_norm": (lambda: nn.GroupNorm(2, 4), (3, 4, 5)),
    "layer_norm": (lambda: nn.LayerNorm(6), (3, 4, 6)),
    "rms_norm": (lambda: nn.RMSNorm(6), (3, 4, 6)),
    "log_sigmoid": (nn.LogSigmoid, (3, 4)),
    "pool": (lambda: nn.Sequential(nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(2)), (2, 3, 8, 8)),
    "lstm_cell": (lambda: nn.LSTMCell(4, 5), (3, 4)),
    "gru_cell": (lambda: nn.GRUCell(4, 5), (3, 4)),
    "transformer": (lambda: nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True), (3, 7, 16)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    make, shape = LAYERS[name]
    agree(make(), torch.randn(shape))


def test_channels_last_with_benchmark():
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).to(memory_format=torch.channels_last)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        agree(net, torch.randn(2, 3, 6, 6).to(memory_format=torch.channels_last), tolerance=1e-3)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(4, 6, 2, bidirectional=True),
        lambda: nn.LSTM(4, 6, 2, proj_size=3, batch_first=True),
        lambda: nn.LSTM(4, 6, bias=False),
        lambda: nn.GRU(4, 6, 3, batch_first=True, bidirectional=True),
        lambda: nn.RNN(4, 6, 2, nonlinearity="relu"),
    ],
)
def test_recurrent_layers(make, packed):
    def call(rnn, x):
        return rnn(pack_padded_sequence(x, [2, 5, 1, 4, 5], rnn.batch_first, enforce_sorted=False) if packed else x)

    agree(make(), torch.randn(5, 5, 4), call=call)


def test_recurrent_dropout_uses_one_mask_in_both_passes():
    rnn = nn.LSTM(3, 4, 2, dropout=0.5).double().cuda()
    x = torch.randn(4, 2, 3, dtype=torch.float64, device="cuda", requires_grad=True)

    def seeded(x):
        torch.manual_seed(1)
        return rnn(x)[0]

    assert torch.autograd.gradcheck(seeded, x)
    assert not torch.equal(rnn(x)[0], rnn(x)[0])


BACKENDS = [SDPBackend.EFFICIENT_ATTENTION] + [SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION] * (
    CAPABILITY >= (8, 0)
)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("variant", ["plain", "causal", "masked", "grouped"])
def test_attention(backend, variant):
    if (backend, variant) in [(SDPBackend.FLASH_ATTENTION, "masked"), (SDPBackend.EFFICIENT_ATTENTION, "grouped")]:
        pytest.skip("this kernel does not take that on CUDA")
    mask = torch.rand(2, 1, 8, 8) > 0.3
    mask[..., 0] = True

    def call(_, *inputs):
        options = {"is_causal": variant == "causal", "enable_gqa": variant == "grouped"}
        options["attn_mask"] = mask.to(inputs[0].device) if variant == "masked" else None
        if not inputs[0].is_cuda:
            return F.scaled_dot_product_attention(*inputs, **options)
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(*(x.half() for x in inputs), **options).float()

    heads = 2 if variant == "grouped" else 4
    agree(nn.Identity(), torch.randn(2, 4, 8, 16), *torch.randn(2, 2, heads, 8, 16), call=call, tolerance=2e-2)


@pytest.mark.parametrize("backend", BACKENDS)
def test_attention_dropout_uses_one_mask_in_both_passes(backend):
    query, key = torch.randn(2, 1, 1, 16, 16, device="cuda", dtype=torch.half)
    value = torch.eye(16, device="cuda", dtype=torch.half)[None, None].requires_grad_()
    with sdpa_kernel(backend):
        weights = F.scaled_dot_product_attention(query, key, value, dropout_p=0.5)  # the identity lays them bare
    weights.backward(value.detach())
    assert 0.3 < (weights == 0).float().mean() < 0.7
    torch.testing.assert_close(value.grad, weights.mT)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_transformer_fast_path_with_padding(mode):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2).eval()
    x, padding = torch.randn(3, 6, 16), torch.arange(6) >= torch.tensor([[6], [4], [2]])
    with mode():
        wanted = encoder(x), encoder(x, src_key_padding_mask=padding)
    encoder.cuda()
    with mode():
        got = encoder(x.cuda()), encoder(x.cuda(), src_key_padding_mask=padding.cuda())
    torch.testing.assert_close(got, wanted, check_device=False, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag(mode):
    agree(nn.EmbeddingBag(9, 4, mode=mode), torch.randint(9, (12,)), torch.tensor([0, 3, 3, 8]))


def test_ctc_loss():
    def call(_, scores, targets):
        return F.ctc_loss(scores.log_softmax(2), targets, [7, 7], [3, 2])

    agree(nn.Identity(), torch.randn(7, 2, 5), torch.randint(1, 5, (2, 3)), call=call)


def test_checkpointing_repeats_dropout():
    x = torch.randn(64, device="cuda", requires_grad=True)
    y = checkpoint(lambda x: F.dropout(x, 0.5) * x, x, use_reentrant=False)
    y.sum().backward()
    torch.testing.assert_close(x.grad * x, 2 * y)
    assert 10 < (y == 0).sum() < 54


@pytest.mark.parametrize("align_corners", [False, True])  # cuDNN takes only the second
def test_grid_sample(align_corners):
    def call(_, image, grid):
        return F.grid_sample(image, grid, align_corners=align_corners)

    agree(nn.Identity(), torch.randn(2, 3, 5, 5), torch.rand(2, 4, 4, 2) * 2 - 1, call=call)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.fft.irfft2(torch.fft.rfft2(x).square()),
        lambda x: torch.stft(x.flatten(), 8, window=x.new_ones(8), return_complex=True).abs(),
        lambda x: torch.linalg.solve(x @ x.mT + torch.eye(4, device=x.device), x),
        lambda x: torch.linalg.cholesky(x @ x.mT + torch.eye(4, device=x.device)),
        lambda x: (torch.linalg.svdvals(x), torch.linalg.eigh(x + x.mT)[0], torch.linalg.qr(x), x.slogdet()[1]),
    ],
)
def test_fourier_transforms_and_linear_algebra(function):
    agree(nn.Identity(), torch.randn(2, 4, 4), call=lambda _, x: function(x))


def test_detection_operators():
    corners = torch.rand(12, 2) * 4
    boxes, scores = torch.cat([corners, corners + 1 + torch.rand(12, 2) * 3], 1), torch.rand(12)
    kept = ops.nms(boxes, scores, 0.3).tolist()
    assert ops.nms(boxes.cuda(), scores.cuda(), 0.3).tolist() == kept
    assert 1 < len(kept) < 12
    for pool in (ops.roi_align, ops.roi_pool):
        agree(nn.Identity(), torch.randn(1, 2, 8, 8), call=lambda _, x, pool=pool: pool(x, [boxes.to(x.device)], 2))
    agree(ops.DeformConv2d(2, 3, 3), torch.randn(2, 2, 6, 6), torch.randn(2, 18, 4, 4), torch.rand(2, 9, 4, 4))


def test_the_steps_of_synchronised_batch_norm_make_a_batch_norm():
    layer, x, gradient = nn.BatchNorm1d(3), torch.randn(7, 3, 2, requires_grad=True), torch.randn(7, 3, 2)
    nn.init.normal_(layer.weight)
    twin = copy.deepcopy(layer).cuda().requires_grad_(False)
    (y := layer(x)).backward(gradient)

    features, gradient, counts = x.detach().cuda(), gradient.cuda(), torch.tensor([10.0, 4.0]).cuda()
    per_rank = [torch.batch_norm_stats(part, layer.eps) for part in features.split(5)]
    gathered = (*map(torch.stack, zip(*per_rank, strict=True)), twin.running_mean, twin.running_var)
    shared = torch.batch_norm_gather_stats_with_counts(features, *gathered, 0.1, layer.eps, counts)
    *sums, of_weight, _ = torch.batch_norm_backward_reduce(gradient, features, *shared, twin.weight, True, True, True)
    got = (
        torch.batch_norm_elemt(features, twin.weight, twin.bias, *shared, layer.eps),
        torch.batch_norm_backward_elemt(gradient, features, *shared, twin.weight, *sums, counts.int()),
        *(of_weight, twin.running_var),
    )
    torch.testing.assert_close(got, (y, x.grad, layer.weight.grad, layer.running_var), check_device=False)


@pytest.mark.parametrize("dtype", [torch.float] + [torch.half] * (CAPABILITY >= (8, 0)))  # half takes the flash kernel
def test_attention_that_is_causal_from_the_lower_right(dtype):
    def call(_, *inputs):
        inputs = [x.to(dtype) if x.is_cuda else x for x in inputs]
        return F.scaled_dot_product_attention(*inputs, causal_lower_right(3, 8)).float()

    agree(nn.Identity(), torch.randn(2, 2, 3, 16), *torch.randn(2, 2, 2, 8, 16), call=call, tolerance=2e-2)


@pytest.mark.skipif(CAPABILITY < (8, 0), reason="the flash kernel needs Ampere")
def test_flash_attention_on_sequences_laid_end_to_end():
    def call(_, x):
        if x.is_cpu:
            parts = [part.transpose(0, 1) for part in x.split([3, 5])]
            return torch.cat([F.scaled_dot_product_attention(*[p] * 3, is_causal=True).transpose(0, 1) for p in parts])
        starts = torch.tensor([0, 3, 8]).int().cuda()
        return torch.ops.aten._flash_attention_forward(*[x.half()] * 3, starts, starts, 5, 5, 0.0, True, False)[
            0
        ].float()

    agree(nn.Identity(), torch.randn(8, 2, 16), call=call, tolerance=2e-2)


def test_lu_without_pivoting():
    matrix = torch.rand(2, 3, 4, device="cuda") + torch.eye(3, 4, device="cuda").flip(0)
    _, lower, upper = torch.linalg.lu(matrix, pivot=False)
    torch.testing.assert_close(lower.tril() @ upper.triu(), matrix, atol=1e-4, rtol=1e-4)
