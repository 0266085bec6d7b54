"""Decides which blocks of a long log are worth parsing: those with a new kind of line that hints at trouble.

Lines are of one kind if they differ only in their digits. So, in a long log, repeats are undercounted. A mere hint that
keeps coming back, as `gpu` does in some jobs' every line, is given up: a failure brings other signs with it.
"""

_SIGNS_OF_FAILURE = (
    *(b"traceback (", b'file "', b"] assertion", b"runtimeerror", b"what():", b"cuda error", b"out of memory"),
    *(b"nccl warn", b"watchdog", b"nvrm", b"_status_", b"core dumped", b"oom-kill", b"oom_kill", b"sigkill"),
)
_HINTS = (
    *(b"rror", b"xception", b"assert", b"warn", b"fail", b"nan", b"inf", b"overflow", b"kill", b"out of", b"cannot"),
    *(b"could not", b"unable", b"expected", b"nvidia", b"nvml", b"nccl", b"torch", b"fault", b"mib /", b"cuda"),
    *(b"cudnn", b"mismatch", b"timed out", b"symbol", b"gpu", b"userwarning", b"shared object"),
)
_MAX_BLOCKS_PER_HINT = 32
_LINE_ENDS = bytes.maketrans(b"\r", b"\n")
_FULLY_READ_CHARACTERS = 1 << 17
_SAMPLE_CHARACTERS = 600
_MAX_KINDS = 100_000


class Skimmer:
    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._blocks_by_hint = dict.fromkeys(_HINTS, 0)
        self._characters = 0
        self._was_calm = False

    def can_skip(self, block: str) -> bool:
        """The first calm block is still read: it may end a message."""
        self._characters += len(block)
        kinds = set(block.encode("ascii", "ignore").translate(_LINE_ENDS, b"0123456789").split(b"\n"))
        new = [kind for kind in kinds if hash(kind) not in self._seen]
        if len(self._seen) < _MAX_KINDS:
            self._seen.update(map(hash, new))
        text = b"\n".join(new).lower()
        hints = [
            hint for hint, blocks in self._blocks_by_hint.items() if blocks < _MAX_BLOCKS_PER_HINT and hint in text
        ]
        for hint in hints:
            self._blocks_by_hint[hint] += 1
        is_troubled = bool(hints) or any(sign in text for sign in _SIGNS_OF_FAILURE)
        is_calm = self._characters > _FULLY_READ_CHARACTERS and not is_troubled
        can_skip, self._was_calm = is_calm and self._was_calm, is_calm
        return can_skip


def last_lines(block: str) -> str:
    """A sample of a skipped block, for its losses and memory figures."""
    end = block[-_SAMPLE_CHARACTERS:]
    breaks = [position for position in (end.find("\n"), end.find("\r")) if 0 <= position < len(end) - 1]
    return end[min(breaks) + 1 :] if breaks and len(block) > len(end) else end
