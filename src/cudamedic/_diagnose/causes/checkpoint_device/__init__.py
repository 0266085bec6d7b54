from ..cause import Cause

CAUSE = Cause(
    "checkpoint-device",
    "A checkpoint names a GPU that is absent.",
    what_happens="`torch.load` raises `Attempting to deserialize object on a CUDA device`, or `on CUDA device 2`.",
    why="A checkpoint records each tensor's device, and loading puts it back there. This process has no such GPU.",
    how_to_confirm="Compare the device in the message with `torch.cuda.device_count()`. If the count is 0 on a "
    "machine that has a GPU, run `cudamedic env`: the fault is then in the installation.",
    how_to_fix='Pass `map_location="cpu"` to `torch.load`, and move the model afterwards.',
)
