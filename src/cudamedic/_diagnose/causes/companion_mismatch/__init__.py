from ..cause import Cause

CAUSE = Cause(
    "companion-mismatch",
    "torchvision, apex, flash-attn or the like does not match torch.",
    what_happens="Importing a package fails with `operator torchvision::nms does not exist`, or with an `undefined "
    "symbol` that starts `_ZN2at` or `_ZN3c10`. With apex, `from apex import amp` may fail inside the Pyramid web "
    "framework.",
    why="These packages hold code that is compiled against one torch and one CUDA. Upgrading torch alone, or mixing "
    "CPU and CUDA builds, breaks them. `pip install apex` fetches an unrelated package: NVIDIA's is built from its "
    "repository.",
    how_to_confirm="`cudamedic env` loads each companion. `pip check` shows the torch that each asks for.",
    how_to_fix="Reinstall torch, torchvision and torchaudio in one command, from one index. Build flash-attn, apex "
    "and the like anew, with `--no-cache-dir --no-build-isolation`. A version that worked for someone else suits "
    "their torch, not yours.",
    sources=("https://github.com/pytorch/audio/issues/4226", "https://github.com/NVIDIA/apex"),
)
