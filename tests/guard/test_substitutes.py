"""A trial reads patched contents in the place of the user's files."""

import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from cudamedic._guard import session, substitutes

pytestmark = pytest.mark.skipif(not session.is_built(), reason="the file guard is not built")


def test_the_marks_are_where_the_c_has_them():
    compiler = shlex.split(sysconfig.get_config_var("CC") or "cc")
    source = Path(session.__file__).with_name("csrc") / "state.c"
    if not shutil.which(compiler[0]) or not source.exists():
        pytest.skip("it takes a compiler and the library's source")
    program = f"""
        #include "{source}"
        #include <stddef.h>
        _Static_assert(offsetof(struct shared, marks) == {substitutes.MARKS_OFFSET_BYTES}, "the offset");
        _Static_assert(sizeof unshared.marks == {substitutes.MARKS_BYTES}, "the size");
    """
    done = subprocess.run([*compiler, "-fsyntax-only", "-xc", "-"], input=program, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_job_sees_the_substitute_beside_the_real_files(tmp_path):
    project, scratch = tmp_path / "my project" / "src", tmp_path / "scratch"
    project.mkdir(parents=True)
    scratch.mkdir()
    for name in ("patched.py", "other.py"):
        (project / name).write_text("real\n")
    (project / "link.py").symlink_to("patched.py")
    guard = session.Guard(scratch)
    guard.substitute({str(project / "patched.py"): b"substitute\n"})
    line = ["sh", "-c", "cat patched.py link.py other.py; ls"]
    done = subprocess.run(line, cwd=project, env=guard.environment({"PATH": "/bin:/usr/bin"}), capture_output=True)
    assert done.stdout.split() == [b"substitute", b"substitute", b"real", b"link.py", b"other.py", b"patched.py"]
    assert guard.finish().held_back == ()
    assert (project / "patched.py").read_text() == "real\n"
