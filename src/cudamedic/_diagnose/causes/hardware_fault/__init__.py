from ..cause import Cause

CAUSE = Cause(
    "hardware-fault",
    "The card has failed: an ECC error, an Xid, or a lost card.",
    what_happens="A job fails with `uncorrectable ECC error encountered`, or `nvidia-smi` says `Unable to determine "
    "the device handle for GPU`. The kernel's log has an `Xid` line.",
    why="The card's memory is damaged, or the card has dropped off the bus through heat, poor power or a bad "
    "connection. Not every Xid means this: a program's bad address is logged as one too.",
    how_to_confirm="Read `sudo dmesg | grep Xid` and `nvidia-smi -q -d ECC`. The failure follows the card, not the "
    "job.",
    how_to_fix="Move to another GPU or node, and tell whoever runs the machine. A reboot can bring a card back; if "
    "the fault returns, have the hardware checked. No change to the code helps.",
)
