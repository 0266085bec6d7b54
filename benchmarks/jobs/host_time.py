"""Times the host's part of a training step with the light probe on and off by turns. The last line of output is JSON.

With --virtual the driver must be preloaded. No executor is started, so kernels do nothing and no value is computed.
"""

import argparse
import ctypes
import json
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

from cudamedic._api.in_process import InProcessProbe
from cudamedic._job.virtual_gpu.driver import VirtualDriver

VOCABULARY, WIDTH, LENGTH = 32_000, 768, 256
STEPS_PER_TURN = 5


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layers = nn.Sequential(*(nn.TransformerEncoderLayer(WIDTH, 12, batch_first=True) for _ in range(12)))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: Tensor) -> Tensor:
        states = self.tokens(tokens) + self.positions(torch.arange(LENGTH, device=tokens.device))
        return self.head(self.layers(states)).flatten(0, 1)


def make_step(name: str) -> Callable[[], None]:
    if name == "resnet50":
        from torchvision.models import resnet50

        model, inputs, labels = resnet50(), torch.randn(64, 3, 224, 224), torch.randint(1000, (64,))
    else:
        model, inputs, labels = (
            LanguageModel(),
            torch.randint(VOCABULARY, (8, LENGTH)),
            torch.randint(VOCABULARY, (8 * LENGTH,)),
        )
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimizer.step()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["resnet50", "transformer"])
    parser.add_argument("--turns", type=int, default=60)
    parser.add_argument("--virtual", action="store_true")
    options = parser.parse_args()
    if options.virtual:
        VirtualDriver().attach(lambda _kind, _name: None)
        VirtualDriver().detach()
    count_waits = ctypes.CDLL(None).cudamedic_synchronizations if options.virtual else lambda: 0
    clock = time.process_time if options.virtual else time.perf_counter
    with torch.device("cuda"):
        step = make_step(options.model)

    def turn(is_watched: bool) -> tuple[float, int]:
        """The least time of a step, and the calls that would have waited for a GPU."""
        observer = InProcessProbe()
        if is_watched:
            observer.start()
        waits, times = 0, []
        for _ in range(STEPS_PER_TURN):
            torch.cuda.synchronize()
            if not options.virtual:  # with no driver of ours to count them, torch refuses them
                torch.cuda.set_sync_debug_mode("error")
            waits -= count_waits()
            start = clock()
            step()
            times.append(clock() - start)
            waits += count_waits()
            torch.cuda.set_sync_debug_mode("default")
        checks = observer._meter.operators
        observer.stop()
        assert bool(checks) == is_watched, "the probe kept no labels"
        return min(times), waits

    turn(False)
    pairs = [
        (turn(False), turn(True)) if number % 2 else (turn(True), turn(False))[::-1] for number in range(options.turns)
    ]
    result = {
        "plain_seconds": statistics.median(plain[0] for plain, _ in pairs),
        "ratio": statistics.median(watched[0] / plain[0] for plain, watched in pairs),
        "added_waits": sum(watched[1] - plain[1] for plain, watched in pairs),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
