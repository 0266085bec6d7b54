"""The folder in which a node's facts gather.

Where `srun` or `torchrun` starts one `watch` for each task, those on a node share it, and agree there on who reports.
"""

import contextlib
import hashlib
import os
import shutil
import socket
import stat
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..launch import scratch


def name(variables: Mapping[str, str]) -> str:
    return variables.get("SLURMD_NODENAME") or socket.gethostname()


def file_for_node(file: str, variables: Mapping[str, str]) -> str:
    """`srun` gives every node the same arguments, and often the same disk."""
    node = name(variables).replace(os.sep, "_")
    if "{node}" in file:
        return file.replace("{node}", node)
    if file == "-" or variables.get("SLURM_STEP_NUM_NODES", "1") == "1":
        return file
    stem, suffix = os.path.splitext(file)
    return f"{stem}.{node}{suffix}"


def _launch(variables: Mapping[str, str]) -> list[str]:
    """What the tasks of one launch have in common, or nothing if this is its only task."""
    if variables.get("LOCAL_WORLD_SIZE", "1") != "1" and "TORCHELASTIC_RUN_ID" in variables:
        return [str(os.getppid()), variables["TORCHELASTIC_RUN_ID"], variables.get("TORCHELASTIC_RESTART_COUNT", "")]
    if variables.get("SLURM_STEP_NUM_TASKS", "1") != variables.get("SLURM_STEP_NUM_NODES", "1"):
        return [variables.get(key, "") for key in ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT")]
    return []


class NodeFolder:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self._exits = contextlib.ExitStack()
        launch = _launch(variables) if sys.platform != "win32" else []
        self.is_shared = bool(launch)
        self._lock = -1
        if launch:
            self.folder = self._join([*launch, name(variables), *command])
        else:
            self.folder = self._exits.enter_context(scratch.scratch_folder())

    def _join(self, words: list[str]) -> Path:
        import fcntl

        key = hashlib.sha256("\0".join([str(os.getuid()), *words]).encode(errors="replace")).hexdigest()[:16]
        folder = Path(tempfile.gettempdir(), f"cudamedic-{key}")
        folder.mkdir(mode=0o700, exist_ok=True)
        about = folder.lstat()
        if about.st_uid != os.getuid() or not stat.S_ISDIR(about.st_mode):
            raise PermissionError(f"{folder} is someone else's")
        self._lock = os.open(folder / "in-use", os.O_RDWR | os.O_CREAT, 0o600)
        self._exits.callback(os.close, self._lock)
        fcntl.flock(self._lock, fcntl.LOCK_SH)
        return folder

    def agree(self, topic: str, proposal: str) -> str:
        """The first proposal that any of the node's tasks has made."""
        if not self.is_shared:
            return proposal
        link = self.folder / f"agreed-{hashlib.sha256(topic.encode(errors='replace')).hexdigest()[:16]}"
        with contextlib.suppress(FileExistsError):
            link.symlink_to(proposal)
        return os.readlink(link)

    def claims(self, duty: str) -> bool:
        """True in just one of the node's tasks."""
        return self.agree(duty, str(os.getpid())) == str(os.getpid())

    def is_last_out(self) -> bool:
        """After a False, the folder may go at any moment."""
        if self.is_shared:
            import fcntl

            try:
                fcntl.flock(self._lock, fcntl.LOCK_UN)
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                return False
            self._exits.callback(shutil.rmtree, self.folder, ignore_errors=True)
        return True

    def close(self) -> None:
        self.is_last_out()
        self._exits.close()
