"""Run on three ranks. Each check compares with arithmetic, or with one process that trains on all ranks' data."""

import copy
import os

import psutil
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

RANK, SIZE = int(os.environ["RANK"]), 3
Op = dist.ReduceOp


def gpu(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device="cuda")


def check_reductions():
    for op, expected in ((Op.SUM, 9), (Op.AVG, 3), (Op.PRODUCT, 24), (Op.MIN, 2), (Op.MAX, 4)):
        for dtype in (torch.float32, torch.bfloat16, torch.int64):
            dist.all_reduce(value := gpu(RANK + 2, dtype), op)
            assert value.item() == expected
    dist.all_reduce(value := gpu(RANK + 2), dist._make_nccl_premul_sum(0.5))
    assert value.item() == 4.5
    dist.all_reduce(value := gpu([RANK == 1, False], torch.bool), async_op=True).wait()
    assert value.tolist() == [True, False]
    dist.reduce(value := gpu(RANK + 2), 1)
    assert value.item() == (9 if RANK == 1 else RANK + 2)
    dist.reduce_scatter_tensor(value := gpu([0]), gpu([1, 2, 3]) * RANK)
    assert value.item() == 3 * (RANK + 1)
    dist.reduce_scatter(value, list(gpu([[1], [2], [3]])))
    assert value.item() == 3 * (RANK + 1)
    assert functional.all_reduce(gpu([RANK]), "sum", dist.group.WORLD).tolist() == [3]


def check_copies():
    dist.broadcast(value := gpu([[RANK, 1], [2, 3]]), 2)
    assert value.tolist() == [[2, 1], [2, 3]]
    dist.all_gather(parts := [gpu([0] * length) for length in (1, 2, 3)], gpu([RANK] * (RANK + 1)))
    assert torch.cat(parts).tolist() == [0, 1, 1, 2, 2, 2]
    parts = list(gpu([[0]] * SIZE))
    dist.gather(gpu([RANK]), parts if RANK == 0 else None)
    dist.scatter(value := gpu([9]), parts[::-1] if RANK == 0 else None)
    assert value.item() == 2 - RANK
    dist.all_to_all_single(value := gpu([0] * SIZE), gpu([0, 1, 2]) + 10 * RANK)
    assert value.tolist() == [RANK, 10 + RANK, 20 + RANK]
    dist.all_to_all_single(value := gpu([9] * 3 * RANK), gpu([RANK] * 3), [RANK] * SIZE, [0, 1, 2])
    assert value.tolist() == sorted([0, 1, 2] * RANK)
    dist.all_gather_object(objects := [None] * SIZE, "x" * 3000 * RANK)
    assert list(map(len, objects)) == [0, 3000, 6000]


def check_pairs_and_groups():
    left, right = (RANK - 1) % SIZE, (RANK + 1) % SIZE
    ring = [dist.P2POp(dist.irecv, value := gpu([9]), left), dist.P2POp(dist.isend, gpu([RANK]), right)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert value.item() == left
    pair = dist.new_group([0, 2])
    if RANK != 1:
        dist.send(gpu([7]), 2) if RANK == 0 else dist.recv(value, 0)
        dist.all_reduce(value, group=pair)
        assert (value.item(), dist.get_backend(pair)) == (9, "nccl")


def check_allocations():
    """NCCL works in place, but torch gathers a list through one flat buffer."""
    value, whole = torch.ones(1024, device="cuda"), torch.empty(SIZE, 1024, device="cuda")
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    dist.all_reduce(value)
    dist.all_gather_into_tensor(whole, value)
    assert torch.cuda.max_memory_allocated() == before
    dist.all_gather(list(whole), value)
    assert torch.cuda.max_memory_allocated() == before + whole.nbytes
    assert whole.eq(3).all()


def check_training(wrap, middle):
    torch.manual_seed(0)
    alone = nn.Sequential(nn.Linear(4, 5), middle, nn.Linear(5, 2))
    batches = torch.randn(3, SIZE, 6, 4)
    shared = wrap(nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone)).cuda())
    for model, data in ((alone, batches.flatten(1, 2)), (shared, batches[:, RANK].cuda())):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
        for batch in data:
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
    assert_close(shared.eval()(batches[0, 0].cuda()).cpu(), alone.eval()(batches[0, 0]), atol=1e-5, rtol=1e-4)


def check_loopback():
    for process in (psutil.Process(), psutil.Process().parent()):
        addresses = {connection.laddr.ip for connection in process.net_connections()}
        assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1"}, addresses


torch.cuda.set_device(RANK)
dist.init_process_group(device_id=torch.device("cuda", RANK))
assert dist.get_backend() == "nccl"
check_reductions()
check_copies()
check_pairs_and_groups()
check_allocations()
check_training(DistributedDataParallel, nn.BatchNorm1d(5))
check_training(FullyShardedDataParallel, nn.Tanh())
check_training(fully_shard, nn.Tanh())
mesh = init_device_mesh("cuda", (SIZE, 1), mesh_dim_names=("replicate", "shard"))
check_training(lambda model: fully_shard(model, mesh=mesh), nn.Tanh())
check_loopback()
dist.destroy_process_group()
os.write(1, f"rank {RANK} agrees\n".encode())
