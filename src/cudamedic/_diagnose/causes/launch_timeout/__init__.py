from ..cause import Cause

CAUSE = Cause(
    "launch-timeout",
    "The display's watchdog ended a kernel.",
    what_happens="A job fails with `the launch timed out and was terminated`. The screen may freeze for a moment.",
    why="On a GPU that also drives a display, a watchdog ends any kernel that runs for more than a few seconds, so "
    "that the desktop stays alive.",
    how_to_confirm="`nvidia-smi` shows `On` under `Disp.A` for that GPU, or `WDDM` on Windows. Smaller inputs succeed.",
    how_to_fix="Drive the display from another GPU, or split the work into smaller calls. On Windows the limit is "
    "the registry value `TdrDelay`; on Linux, run without a desktop session.",
)
