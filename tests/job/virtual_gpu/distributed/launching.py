"""Starts two ranks by forking, which costs one import of torch where a launcher costs three."""

import socket
import sys
import textwrap

from product import rehearse

TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]

# The tests' long loops have large batches of plain numbers, which spend the budget of counted work at little true cost.
START = """\
import os, time
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.nn.parallel import DistributedDataParallel

PORT = {port}

def work(rank):
    {choose_gpu}
    dist.init_process_group("{backend}", init_method="tcp://head-node:%d" % PORT, rank=rank, world_size={ranks})
{body}

mp.start_processes(work, nprocs={ranks}, start_method="fork")
"""


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def on_ranks(folder, body, *options, ranks=2, gpu="2xt4", backend="nccl", choose_gpu="torch.cuda.set_device(rank)"):
    body = textwrap.indent(textwrap.dedent(body), "    ")
    source = START.format(body=body, ranks=ranks, port=free_port(), backend=backend, choose_gpu=choose_gpu)
    return rehearse(folder, source, "--gpu", gpu, *options)
