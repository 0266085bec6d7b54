"""Runs `published.py` on fake tensors under PyTorch's MemTracker. Its last line is `TRACKED <peak bytes>`."""

import runpy
import sys
from pathlib import Path

from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.distributed._tools.mem_tracker import MemTracker
from torch.optim.optimizer import register_optimizer_step_post_hook

if '"timm:' in sys.argv[1]:  # timm reads these rates from a tensor, and a fake one has no values
    from timm.models import convnext, vision_transformer

    for module in (convnext, vision_transformer):
        module.calculate_drop_path_rates = unset_fake_temporarily()(module.calculate_drop_path_rates)

tracker = MemTracker()
register_optimizer_step_post_hook(lambda *_: tracker.reset_mod_stats())  # or it refuses a second step
with FakeTensorMode(allow_non_fake_inputs=True), tracker:
    runpy.run_path(str(Path(__file__).with_name("published.py")), run_name="__main__")
print("TRACKED", max(parts["Total"] for parts in tracker.get_tracker_snapshot("peak").values()))
