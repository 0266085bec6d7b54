"""Shows a job other contents for some of the user's files, by laying them in the overlay before it starts."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from . import _layers


def lay(state: Path, contents: Mapping[str, bytes]) -> None:
    for file, content in contents.items():
        real = Path(os.path.realpath(file))
        is_in_shm = real.is_relative_to(_layers.SHM)
        upper, lower = (state / "shm", Path(_layers.SHM)) if is_in_shm else (state / "upper", Path("/"))
        for name in real.parent.relative_to(lower).parts:
            upper, lower = upper / name, lower / name
            if not upper.exists():
                _layers.make_tree(upper, str(lower))
        (upper / real.name).write_bytes(content)
        (upper / real.name).chmod(stat.S_IMODE(real.stat().st_mode))
