"""Launches, muted sections, assertions, and torch's host code for the vendor libraries."""

import ctypes
import os
import tempfile
import threading

import pytest
import torch
from job.virtual_gpu.driver.virtual_job import environment, on_gpu, run_python
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from cudamedic._job.virtual_gpu.driver import LAUNCHED, READ_BACK, UNSUPPORTED


def empty(*shape, **options):
    return torch.empty(*shape, device="cuda", **options)


@on_gpu("t4")
def test_sections_mute_copies_and_report_what_happened(driver):
    small, large = torch.tensor([1, 2]).cuda(), torch.ones(20_000).cuda()
    small_copy, large_copy = torch.full((2,), 5), torch.full((20_000,), 5.0)
    assert driver.flags_of(lambda: small.copy_(small_copy)) == 0
    assert driver.flags_of(lambda: small_copy.copy_(small)) == READ_BACK
    assert driver.flags_of(lambda: large_copy.copy_(large)) == READ_BACK
    assert (small.tolist(), small_copy.tolist(), large_copy.unique().tolist()) == ([1, 2], [0, 0], [5])

    driver.enter()
    small.add(1)
    assert driver.flags_of(small.cpu) == READ_BACK
    assert driver.leave() == LAUNCHED | READ_BACK
    assert driver.limits == []


@on_gpu("t4")
def test_a_launch_outside_this_threads_section_is_reported(driver):
    thread = threading.Thread(target=empty(4).cos)
    assert driver.flags_of(lambda: (thread.start(), thread.join())) == 0
    empty(4, 4) @ empty(4, 4)
    (kind, symbol), library_call = driver.limits
    assert (kind, "cos_kernel" in symbol, library_call) == ("kernel", True, ("kernel", "cublasSgemm_v2"))
    driver.detach()
    empty(4).cos()
    assert len(driver.limits) == 2


@on_gpu("t4")
def test_unsupported_calls(driver):
    with pytest.raises(RuntimeError, match="operation not supported"):
        torch.cuda.check_error(ctypes.CDLL(None).cudaDeviceReset())
    assert ("call", "cudaDeviceReset") in driver.limits
    driver.limits.clear()
    assert driver.flags_of(ctypes.CDLL(None).ncclCommGrow) == UNSUPPORTED
    assert driver.limits == []


@on_gpu("t4")
def test_launch_configuration(driver):
    launch = ctypes.CDLL("libcuda.so.1").cuLaunchKernel
    assert launch(None, 1, 65535, 1, 32, 32, 1) == 0
    for grid_and_block in [(0, 1, 1, 1, 1, 1), (1, 65536, 1, 1, 1, 1), (1, 1, 1, 32, 33, 1), (1, 1, 1, 1, 1, 65)]:
        assert launch(None, *grid_and_block) == 1  # CUDA_ERROR_INVALID_VALUE


@on_gpu("t4")
def test_an_assertion_surfaces_after_16_launches_and_sticks(driver):
    x = empty(4, 4)
    x @ x
    driver.trip_assert(at_once=False)
    for _ in range(16):
        x.cos()
    for action in (x.cos, x.cpu, torch.cuda.synchronize, lambda: empty(10**8)):
        with pytest.raises(RuntimeError, match="device-side assert triggered"):
            action()
    with pytest.raises(RuntimeError, match="CUBLAS_STATUS_EXECUTION_FAILED"):
        x @ x


@on_gpu("t4")
def test_an_assertion_surfaces_at_a_muted_read(driver):
    x = empty(1)
    driver.trip_assert(at_once=False)
    with pytest.raises(RuntimeError, match="device-side assert triggered"):
        driver.flags_of(x.item)


@pytest.mark.parametrize("backend", ["native", "cudaMallocAsync"])
def test_the_interpreter_exits_normally_after_an_assertion(backend, tmp_path):
    script = """
import torch
from cudamedic._job.virtual_gpu.driver import VirtualDriver
driver = VirtualDriver()
driver.attach(lambda kind, name: None)
pinned = torch.ones(4, 4).pin_memory()
x = pinned.cuda(non_blocking=True)
x.record_stream(torch.cuda.Stream())
print(torch.cuda.get_allocator_backend(), x.cpu().sum().item(), (x @ x).shape[0], torch.cuda.memory_allocated() > 0)
driver.trip_assert(at_once=True)
x.cos()
"""
    result = run_python(script, {**environment(tmp_path), "PYTORCH_CUDA_ALLOC_CONF": f"backend:{backend}"})
    assert (result.returncode, result.stdout) == (1, f"{backend} 16.0 4 True\n"), result.stderr
    assert "CUDA error: device-side assert triggered" in result.stderr


@on_gpu("1080ti")
def test_operators_compiled_at_run_time_stay_out_of_the_kernel_cache(driver):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PYTORCH_KERNEL_CACHE_PATH"] = cache
        x = empty(4)
        x.erfinv(), x.lgamma(), empty(4, dtype=torch.complex64).abs()
        assert os.listdir(cache) == []
    assert ("kernel", "cuLaunchKernel") in driver.limits


@on_gpu("2xh100")
def test_torch_gets_through_the_vendor_libraries(driver):
    def calls_of(forward):
        driver.limits.clear()
        forward().sum().backward()
        assert {kind for kind, _ in driver.limits} == {"kernel"}
        return {name for _, name in driver.limits}

    torch.backends.cudnn.benchmark = True
    convolution = nn.Conv2d(8, 8, 3).to("cuda", torch.bfloat16, memory_format=torch.channels_last)
    assert "cudnnBackendExecute" in calls_of(lambda: convolution(empty(2, 8, 9, 9, dtype=torch.bfloat16)))
    assert "cudnnBatchNormalizationBackwardEx" in calls_of(lambda: nn.BatchNorm2d(8).cuda()(empty(2, 8, 9, 9)))
    assert "cublasLtMatmul" in calls_of(lambda: nn.Linear(8, 8).cuda()(empty(4, 8)))
    assert "cufftXtExec" in calls_of(lambda: torch.fft.rfft(empty(8, requires_grad=True)).real)
    assert "ncclReduce" in calls_of(lambda: nn.DataParallel(nn.Linear(8, 8).cuda())(empty(4, 8)))
    query = empty(2, 4, 128, 64, dtype=torch.bfloat16, requires_grad=True)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        assert "cudnnBackendExecute" in calls_of(lambda: nn.functional.scaled_dot_product_attention(*[query] * 3))
    for decompose in (torch.linalg.inv, torch.linalg.svd, torch.linalg.qr, torch.linalg.eigh, torch.linalg.cholesky):
        assert driver.flags_of(lambda decompose=decompose: decompose(empty(4, 4))) & ~READ_BACK == LAUNCHED


@on_gpu("t4")
def test_flattened_rnn_weights_keep_their_values(driver):
    for rnn in (nn.LSTM(3, 5, 2, bidirectional=True, proj_size=2), nn.GRU(3, 5, 2, bias=False), nn.RNN(3, 5)):
        before = [weight.tolist() for weight in rnn.parameters()]
        rnn.cuda()
        assert len({weight.untyped_storage().data_ptr() for weight in rnn.parameters()}) == 1
        assert [weight.tolist() for weight in rnn.parameters()] == before


@on_gpu("t4")
def test_rnn_reserve_matches_the_published_sizes(driver):
    # https://github.com/pytorch/pytorch/issues/2895. The model follows from its parameter counts. The 25,000 tokens
    # are inferred from the first size, so the second is the check.
    sequences = empty(500, 50, 123)
    nn.LSTM(123, 320, 4).cuda().eval()(sequences)
    assert driver.rnn_reserve_seen() == 0
    nn.LSTM(123, 320, 4).cuda()(sequences)
    assert driver.rnn_reserve_seen() == 736_000_000
    nn.GRU(123, 320, 4).cuda()(sequences)
    assert driver.rnn_reserve_seen() == 864_000_000


@on_gpu("t4")
def test_rnn_reserve_counts_packed_tokens_directions_and_dropout(driver):
    packed = nn.utils.rnn.pack_padded_sequence(empty(10, 2, 4), [10, 2])
    nn.LSTM(4, 8, bidirectional=True).cuda()(packed)
    assert driver.rnn_reserve_seen() == 12 * 2 * 5 * 8 * 4
    nn.LSTM(4, 8, 2, dropout=0.5).cuda()(packed)
    # Two cells, one output and its thinned copy, and a bit for each element of that.
    assert driver.rnn_reserve_seen() == 12 * (2 * 5 + 2) * 8 * 4 + 12


@on_gpu("t4")
def test_managed_memory_may_exceed_the_gpu(driver):
    """Paged optimizers rely on it."""
    cuda, pointer = ctypes.CDLL(None), ctypes.c_void_p()
    assert cuda.cudaMallocManaged(ctypes.byref(pointer), ctypes.c_size_t(20 << 30), 1) == 0
    ctypes.memset(pointer, 7, 1)
    assert (ctypes.string_at(pointer, 1), driver.total_allocated()) == (b"\7", 0)
    assert (cuda.cudaFree(pointer), cuda.cudaFree(pointer)) == (0, 1)
