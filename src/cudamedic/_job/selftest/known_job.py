"""A small job whose outcome is known. `running.py` runs a copy of this script, on two virtual GPUs of 4 GiB."""

import contextlib
import copy
import functools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

# Those that cudamedic calls late, or only in some jobs. Its start, and the checks below, meet the others.
PRIVATE_NAMES = (
    "_C._autograd._get_sequence_nr",
    "_C._construct_storage_from_data_pointer",
    "_C._cuda_getArchFlags",
    "_C._cuda_isCurrentStreamCapturing",
    "_C._current_autograd_node",
    "_C._demangle",
    "_C._functorch.is_functorch_wrapped_tensor",
    "_C._storage_address",
    "cuda._is_in_bad_fork",
    "serialization._load",
    "serialization._save",
    "utils.data._utils.fetch",
)


class Model(nn.Module):
    """One layer of each kind that takes a path of its own: cuDNN, cuBLAS, the attention kernels and torch's."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(10, 16)
        self.local = nn.Sequential(nn.Conv1d(16, 16, 3, padding=1), nn.BatchNorm1d(16), nn.GELU())
        self.recurrent = nn.LSTM(16, 16, batch_first=True)
        self.head = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 3))

    def forward(self, tokens: Tensor) -> Tensor:
        states = self.local(self.table(tokens).transpose(1, 2)).transpose(1, 2)
        states = self.recurrent(states)[0].unsqueeze(1)
        return self.head(functional.scaled_dot_product_attention(states, states, states).mean((1, 2)))


def begin(stage: str) -> None:
    print(f"checking {stage}", flush=True)


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def expect_close(on_gpu: Tensor | None, on_cpu: Tensor | None, what: str, tolerance: float = 1e-4) -> None:
    is_close = on_gpu is not None and on_cpu is not None and on_gpu.is_cuda and on_gpu.shape == on_cpu.shape
    expect(is_close and (on_gpu.cpu() - on_cpu).abs().max() <= tolerance, f"{what} differs from the CPU's")  # type: ignore[union-attr, operator]


@contextlib.contextmanager
def expect_error(words: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if words not in str(error):
            raise
    else:
        raise ValueError(f"there was no `{words}` error")


def check_properties() -> None:
    card = torch.cuda.get_device_properties(1)
    seen = (torch.cuda.device_count(), card.name, card.total_memory, card.major, card.minor, card.multi_processor_count)
    expect(seen == (2, "Self-test card", 4 * 2**30, 8, 6, 28), f"torch read {seen}")


def check_operators() -> None:
    values = torch.linspace(-2, 3, 24).reshape(4, 6)
    for name, operator in {
        "arithmetic": lambda x: (x * 2 + 1).exp().log().sum(0),
        "a product": lambda x: x @ x.T,
        "a mask": lambda x: x[x > 0],
        "a sort": lambda x: torch.cat([x, -x]).sort(0).values,
        "a scalar": lambda x: x * x.max().item(),
    }.items():
        expect_close(operator(values.cuda()), operator(values), name)
    expect_close(values.cuda(0).cuda(1), values, "a copy between GPUs")
    expect(torch.rand(64, device="cuda").std() > 0.1, "random numbers are not random")
    with expect_error("same device"):
        values.cuda() + values


def check_training() -> None:
    tokens, labels = torch.randint(10, (4, 8)), torch.randint(3, (4,))
    reference = Model()
    model = copy.deepcopy(reference).cuda()
    expected = functional.cross_entropy(reference(tokens), labels)
    loss = functional.cross_entropy(model(tokens.cuda()), labels.cuda())
    expect_close(loss, expected, "the loss")
    expected.backward()
    loss.backward()
    for (name, weight), counterpart in zip(model.named_parameters(), reference.parameters(), strict=True):
        expect_close(weight.grad, counterpart.grad, f"the gradient of {name}")
    with torch.autocast("cuda", torch.float16):
        scores = model(tokens.cuda())
    expect(scores.dtype == torch.float16, f"autocast gave {scores.dtype}")
    expect_close(scores, reference(tokens), "the output under autocast", tolerance=0.05)


def check_memory() -> None:
    before = torch.cuda.memory_allocated()
    block = torch.empty(2**30, dtype=torch.uint8, device="cuda")
    expect(torch.cuda.memory_allocated() - before == block.nbytes, "the allocator's count is wrong")
    expect(torch.cuda.mem_get_info()[0] < 3 * 2**30, "the card's free memory is wrong")
    try:
        torch.empty(3 * 2**30, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        return
    raise ValueError("the card held more than it has")


def check_assertion() -> None:
    out_of_range = torch.tensor([1, 4], device="cuda")
    with expect_error("device-side assert"):
        functional.embedding(out_of_range, torch.ones(4, 2, device="cuda")).cpu()


def main() -> None:
    torch.manual_seed(0)
    begin("torch's private API")
    for name in PRIVATE_NAMES:
        functools.reduce(getattr, name.split("."), torch)
    for stage, check in {
        "the card's properties": check_properties,
        "operators": check_operators,
        "a training step": check_training,
        "memory": check_memory,
        "a failed assertion": check_assertion,  # last, since the GPU is of no use afterwards
    }.items():
        begin(stage)
        check()
    print("all checks passed", flush=True)


if __name__ == "__main__":
    main()
