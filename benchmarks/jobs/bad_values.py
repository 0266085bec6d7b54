"""Gives one kernel a bad value, and keeps the GPU busy around it, so that torch reports the error late.

Each case is one line, named by its key. With --abort the process aborts, as it does under NCCL's watchdog.
"""

import os
import sys

import torch
from torch.nn import functional

device = "cuda"
scores = torch.rand(4, 5, device=device)
bad = torch.tensor([0, 1, 9, 2], device=device)
pixels = torch.full((4, 32, 32), 255, device=device)
pixels[1, 2, 3] = 9
spoiled = scores.masked_fill(scores == scores.max(), 9)

CASES = {
    "cross_entropy": lambda: functional.cross_entropy(scores, bad),
    "segmentation": lambda: functional.cross_entropy(torch.rand(4, 5, 32, 32, device=device), pixels, ignore_index=255),
    "embedding": lambda: functional.embedding(bad.repeat(300).view(4, 300), scores),
    "embedding_bag": lambda: functional.embedding_bag(bad[None], scores),
    "gather": lambda: scores.gather(1, bad[:, None]),
    "one_hot": lambda: functional.one_hot(bad, 5),
    "index": lambda: scores[bad],
    "index_put": lambda: scores.index_put_((bad,), scores.new_zeros(())),
    "binary_cross_entropy": lambda: functional.binary_cross_entropy(spoiled, scores),
}


def main() -> None:
    size = 8 if "CUDAMEDIC_MACHINE" in os.environ else 4096
    work, good = torch.rand(size, size, device=device), bad.clamp(max=3)
    try:
        for step in range(3000):
            if step < 200:
                work @ work
            scores[good]
            if step == 199:
                CASES[sys.argv[1]]()
        torch.cuda.synchronize()
    except RuntimeError:
        if "--abort" in sys.argv:
            os.abort()
        raise


if __name__ == "__main__":
    main()
