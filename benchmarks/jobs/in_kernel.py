"""Checks `%load_ext cudamedic` on GPU 0, in an IPython shell in this process, and prints what it found as JSON.

    python benchmarks/jobs/in_kernel.py                                   # on a real GPU
    cudamedic emulate --gpu t4 -- python benchmarks/jobs/in_kernel.py     # on a virtual one

It fills the GPU for a moment. The exit code is 1 if a cell's message is not the expected one. The tests run the same
cells in a real kernel.
"""

import contextlib
import io
import json
import re
import sys
from typing import NamedTuple


class Step(NamedTuple):
    name: str
    cell: str
    says: tuple[str, ...] = ()  # patterns for cudamedic's message; with none, there must be no message
    error: str = ""  # a pattern for the name of the cell's exception


SETUP = """\
import gc
import torch
from torch import nn

ROWS = torch.cuda.mem_get_info()[0] // 5 // 4096  # so that a tensor takes a fifth of the free memory

def work(depth, error=None):
    x = torch.ones(1024, device="cuda", requires_grad=True)
    for _ in range(depth):
        x = x * torch.empty(ROWS, 1024, device="cuda")[0]  # only the graph keeps each of these
    if error:
        raise error

def fifths():
    return round(torch.cuda.memory_allocated() / (ROWS * 4096))
"""
BAD_LABEL = """\
%%time

labels = torch.tensor([0, 1, 7, 2], device="cuda")
loss = nn.functional.cross_entropy(head(torch.ones(4, 8, device="cuda")), labels)
loss.item()
"""
OUT_OF_MEMORY = "OutOfMemoryError"
DEAD = "AcceleratorError|RuntimeError"

# The first is `In[1]`.
STEPS = (
    Step("loaded before torch", "%load_ext cudamedic\nimport sys\nassert 'torch' not in sys.modules"),
    Step("setup", SETUP),
    Step("ordinary error", "head = nn.Linear(8, 3).cuda()\nmisspelt", error="NameError"),
    Step(
        "wrong device",
        "x = torch.ones(4, 8)\nhead(x)",
        (r"error\[device-mismatch\]", r"at In\[4\] line 2\n +2 \| head\(x\)"),
        "RuntimeError",
    ),
    Step(
        "out of memory",
        "work(8)",
        (r"error\[oom-", r"at In\[2\] line 10\b", r"traceback of In\[5\] holds [\d.]+ GiB", r"\n +%cudamedic free"),
        OUT_OF_MEMORY,
    ),
    Step("the usual remedy fails", "gc.collect()\ntorch.cuda.empty_cache()\nassert fifths() >= 4", ("traceback of",)),
    Step("the line frees it", "%cudamedic free\nassert fifths() == 0", (r"freed: [\d.]+ GiB",)),
    Step("interrupted", "work(3, KeyboardInterrupt)", error="KeyboardInterrupt"),
    Step("an old traceback is in the way", "work(3)", (r"traceback of In\[8\] held [\d.]+ GiB",), OUT_OF_MEMORY),
    Step("it fits once freed", "%cudamedic free\nwork(3)\nassert fifths() == 0", ("freed",)),
    Step("a shown value", "big = torch.empty(ROWS, 1024, device='cuda')\nbig"),
    Step("what holds the memory", "%cudamedic", (r"hold [\d.]+ GiB: `big` [\d.]+ GiB, `head`",)),
    Step("`del` is not enough", "del big", (r"`Out\[11\]`\) holds [\d.]+ GiB",)),
    Step("the outputs are freed", "%cudamedic free\nassert fifths() == 0", ("freed",)),
    Step("unloaded", "%unload_ext cudamedic\nhead(x)", error="RuntimeError"),
    Step("loaded after torch", "%load_ext cudamedic"),
    Step(
        "bad label",
        BAD_LABEL,
        (r"error\[label-out-of-range\].*label 7", r"at In\[17\] line 4\n +4 \| loss = ", "restart the kernel"),
        DEAD,
    ),
    Step("the GPU stays lost", "torch.ones(1).cuda().item()", (r"\A.*\n.*the error in In\[17\].*restart.*\Z",), DEAD),
    Step("ordinary error with the GPU lost", "1 / 0", error="ZeroDivisionError"),
)


def problems(step, message, error):
    """How a cell's message and the name of its exception differ from what is expected."""
    found = [f"the message lacks {pattern!r}" for pattern in step.says if not re.search(pattern, message)]
    found += ["there should be no message"] if message and not step.says else []
    return found + ([f"the cell raised {error or 'nothing'}"] if not re.fullmatch(step.error, error) else [])


def main():
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    messages = []
    shell.display_pub.publish = lambda data, *_, **__: messages.append(data["text/plain"])
    rows = []
    for step in STEPS:
        messages.clear()
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            kind = type(shell.run_cell(step.cell, store_history=True).error_in_exec)  # the error would hold tensors
        error, message = "" if kind is type(None) else kind.__name__, "\n".join(messages)
        rows.append({"step": step.name, "error": error, "message": message, "problems": problems(step, message, error)})
    passed = sum(not row["problems"] for row in rows)
    print(json.dumps({"passed": passed, "of": len(rows), "steps": rows}, indent=2))
    return passed < len(rows)


if __name__ == "__main__":
    sys.exit(main())
