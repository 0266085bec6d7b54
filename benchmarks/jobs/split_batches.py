"""Checks `cudamedic.BatchSplitter` against whole batches' gradients, with memory that really runs out.

It caps its own memory, so it runs on any GPU, real or virtual: `python split_batches.py [CHECK]...`.
It prints a line for each check, and exits with 1 if one fails.
"""

import contextlib
import copy
import gc
import sys
import traceback
import warnings

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import cudamedic

MIB = 1 << 20
ROOM_MIB = 100
SAMPLES = 13
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


class Ballast(torch.autograd.Function):
    """Changes no value, but takes memory for each sample: from forward until backward, or only during backward."""

    @staticmethod
    def forward(context, x, forward_mib, backward_mib):
        context.backward_mib = backward_mib
        context.save_for_backward(torch.empty(len(x), forward_mib * MIB, dtype=torch.uint8, device=x.device))
        return x.clone()

    @staticmethod
    def backward(context, grad):
        torch.empty(len(grad), context.backward_mib * MIB, dtype=torch.uint8, device=grad.device)
        return grad, None, None


class Net(nn.Module):
    """When its backward runs out of memory, `head` has its gradients already and `body` has none."""

    def __init__(self, forward_mib=0, backward_mib=0):
        super().__init__()
        self.body, self.head = nn.Linear(8, 16), nn.Linear(16, 5)
        self.needs = forward_mib, backward_mib
        self.sizes = []
        self.cuda()

    def forward(self, x):
        self.sizes.append(len(x))
        return self.head(Ballast.apply(self.body(x).tanh(), *self.needs))


@contextlib.contextmanager
def little_room(room_mib=ROOM_MIB):
    gc.collect()
    torch.cuda.empty_cache()
    allowed_bytes = torch.cuda.memory_reserved() + room_mib * MIB
    torch.cuda.set_per_process_memory_fraction(allowed_bytes / torch.cuda.mem_get_info()[1])
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def make_batch(samples=SAMPLES):
    return torch.randn(samples, 8).cuda(), torch.randint(5, (samples,)).cuda()


def classify(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def gradients(model):
    return [each.grad.cpu() for each in model.parameters()]


def agree(tensors, expected, tolerance):
    for tensor, right in zip(tensors, expected, strict=True):
        error = (tensor.cpu() - right.cpu()).abs().max().item()
        assert error <= tolerance * right.abs().max().item(), f"off by {error}"


def compare(model, loss_of, batches, *, tolerance=1e-5, scaler=None, room_mib=ROOM_MIB, **options):
    """Adds up the batches' gradients whole, and then in pieces, and gives the splitter."""
    twin = copy.deepcopy(model)
    splitter = cudamedic.BatchSplitter(model, scaler=scaler)
    for batch in batches:
        whole = loss_of(twin, batch)
        (scaler.scale(whole) if scaler else whole).backward()
        with little_room(room_mib):
            loss = splitter.backward(lambda piece: loss_of(model, piece), batch, **options)
        agree([loss, *gradients(model)], [whole.detach(), *gradients(twin)], tolerance)
        assert not loss.requires_grad
    return splitter


@check
def leaves_a_batch_that_fits_whole():
    model = Net(1)
    assert compare(model, classify, [make_batch()], tolerance=0).size is None
    assert model.sizes == [SAMPLES]


@check
def weights_uneven_pieces_and_remembers_the_size():
    model = Net(20)
    assert compare(model, classify, [make_batch(), make_batch(7)]).size == 4
    assert model.sizes == [13, 7, 4, 3, 3, 3, 4, 3]


@check
def undoes_half_a_backward_and_keeps_earlier_gradients():
    model = Net(0, 20)
    reached = []
    model.head.weight.register_post_accumulate_grad_hook(lambda _: reached.append(model.sizes[-1]))
    compare(model, classify, [make_batch(2), make_batch()])
    assert reached == [2, 13, 7, 4, 3, 3, 3], reached


@check
def starts_again_when_a_later_piece_is_the_heavy_one():
    def loss_of(model, batch):
        model.needs = 0, int(batch[2].max())
        return classify(model, batch)

    model = Net()
    compare(model, loss_of, [(*make_batch(), torch.tensor([1] * 12 + [30]))])
    assert model.sizes == [13, 7, 6, 4, 3, 3, 3], model.sizes


@check
def weights_tokens_in_a_nested_batch():
    labels = torch.randint(5, (SAMPLES, 6))
    labels[torch.rand(SAMPLES, 6) < 0.5] = -100
    labels[4:7] = -100  # a whole piece, whose own mean would be nan
    batch = {"inputs": (torch.randn(SAMPLES, 6, 8), None), "labels": labels, "names": list("abcdefghijklm")}

    def loss_of(model, piece):
        assert len(piece["names"]) == len(piece["labels"])
        return F.cross_entropy(model(piece["inputs"][0].cuda()).flatten(0, 1), piece["labels"].cuda().flatten())

    assert compare(Net(20), loss_of, [batch], weight=lambda piece: (piece["labels"] != -100).sum()).size == 4


@check
def adds_up_a_summed_loss():
    def loss_of(model, batch):
        return F.cross_entropy(model(batch[0]), batch[1], reduction="sum")

    assert compare(Net(20), loss_of, [make_batch()], reduction="sum").size == 4


@check
def works_under_autocast_with_a_scaler():
    def loss_of(model, batch):
        with torch.autocast("cuda", torch.float16):
            return classify(model, batch)

    scaler = torch.amp.GradScaler(init_scale=1024)
    model = Net(0, 20)
    assert compare(model, loss_of, [make_batch(), make_batch()], scaler=scaler, tolerance=5e-3).size == 4


@check
def works_inside_the_callers_autocast():
    with torch.autocast("cuda", torch.float16):
        assert compare(Net(0, 20), classify, [make_batch()], tolerance=5e-3).size == 4


@check
def undoes_gradients_outside_the_model_and_behind_a_checkpoint():
    model, batch = Net(0, 20), make_batch()
    temperature = torch.tensor(2.0, device="cuda", requires_grad=True)

    def loss_of(piece):
        logits = checkpoint(model, piece[0].clone().requires_grad_(), use_reentrant=True)
        return F.cross_entropy(logits / temperature, piece[1])

    loss_of(batch).backward()
    once = [each.grad.clone() for each in (temperature, *model.parameters())]
    with little_room():
        cudamedic.BatchSplitter(model).backward(loss_of, batch)
    agree([each.grad / 2 for each in (temperature, *model.parameters())], once, 1e-5)


@check
def needs_no_room_for_a_second_set_of_gradients():
    class Wide(Net):
        def __init__(self):
            super().__init__(0, 20)
            self.tables = nn.ParameterList(torch.zeros(3 * MIB, device="cuda") for _ in range(6))  # 12 MiB each

        def forward(self, x):
            for table in self.tables:
                x = x + table[:8]
            return super().forward(x)

    model = Wide()
    classify(model, make_batch(1)).backward()
    model.zero_grad(set_to_none=False)
    assert compare(model, classify, [make_batch(4), make_batch(4)], room_mib=56).size == 2


@check
def raises_when_one_sample_does_not_fit():
    model = Net(0, 2 * ROOM_MIB)
    classify(model, make_batch(1)).backward()
    before = gradients(model)
    splitter = cudamedic.BatchSplitter(model)
    with little_room(), contextlib.suppress(torch.cuda.OutOfMemoryError):
        splitter.backward(lambda piece: classify(model, piece), make_batch(3))
        raise AssertionError("it did not run out of memory")
    agree(gradients(model), before, 0)
    assert splitter.size is None  # one odd sample must not slow the rest of the run


@check
def lets_go_of_a_failed_attempts_tensors():
    def loss_of(model, batch):
        try:
            return classify(model, (Ballast.apply(batch[0].clone().requires_grad_(), 12, 0), batch[1]))
        except torch.cuda.OutOfMemoryError as error:
            kept = error  # a cycle between the error and this frame, as DataParallel makes
            raise kept from None

    gc.disable()
    try:
        model = Net(12)
        assert compare(model, loss_of, [make_batch(8)]).size == 4
    finally:
        gc.enable()


@check
def warns_once_of_batch_norm_and_only_when_it_splits():
    model = nn.Sequential(nn.BatchNorm1d(8).cuda(), Net(20))
    splitter = cudamedic.BatchSplitter(model)
    counts = []
    with warnings.catch_warnings(record=True) as seen, little_room():
        warnings.simplefilter("always")
        for samples in (4, SAMPLES, SAMPLES):
            splitter.backward(lambda piece: classify(model, piece), make_batch(samples))
            counts.append(sum("BatchNorm" in str(each.message) and each.filename == __file__ for each in seen))
    assert counts == [0, 1, 1], counts


@check
def refuses_distributed_data_parallel():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        cudamedic.BatchSplitter(nn.Sequential(nn.parallel.DistributedDataParallel(nn.Linear(2, 2))))
        raise AssertionError("it was not refused")
    except cudamedic.MisuseError as error:
        assert "DistributedDataParallel" in str(error)
    finally:
        torch.distributed.destroy_process_group()


def main():
    classify(Net(), make_batch()).backward()  # cuBLAS takes its workspaces now, and not from a check's room
    gc.freeze()  # so that the many collections need not go through torch's own objects
    failures = 0
    for name in sys.argv[1:] or CHECKS:
        torch.manual_seed(0)
        try:
            CHECKS[name]()
            print(f"ok {name}")
        except Exception:
            failures += 1
            print(f"FAILED {name}")
            traceback.print_exc()
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
