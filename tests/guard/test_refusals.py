"""Landlock stops what goes round the overlay, and the script is not blamed for it."""

import errno
import os
import tempfile

from guard.harness import needs_landlock

from cudamedic._guard import blame, journal


@needs_landlock
def test_calls_that_bypass_the_overlay_are_refused(guarded):
    guarded.make({"model.pt": "weights"})
    before = guarded.snapshot()
    outcome = guarded.python(
        """
        import ctypes
        libc = ctypes.CDLL("libc.so.6", use_errno=True)  # its own symbols, not the preloaded ones

        def bypass(name, path, *args):
            if getattr(libc, name)(path.encode(), *args) < 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)

        for call in [
            ("open", "model.pt", os.O_WRONLY),
            ("open", "model.pt", os.O_RDONLY | os.O_TRUNC),
            ("open", "junk.pt", os.O_WRONLY | os.O_CREAT, 0o644),
            ("truncate", "model.pt", ctypes.c_long(0)),
            ("unlink", "model.pt"),
            ("rename", "model.pt", b"other.pt"),
            ("mkdir", "folder", 0o755),
        ]:
            error = error_of(bypass, *call)
            assert error.errno == errno.EACCES and is_refusal(error), call

        wrapped = RuntimeError("could not save")
        assert not is_refusal(wrapped)
        wrapped.__cause__ = error
        assert is_refusal(wrapped)
        assert is_refusal(RuntimeError('Permission denied (os error 13) at path "./model.pt"'))
        """
    )
    assert outcome.summary.enforced
    assert guarded.snapshot() == before


@needs_landlock
def test_what_the_overlay_cannot_imitate_is_a_refusal(guarded):
    os.mkfifo(guarded.work / "fifo")
    guarded.python(
        """
        assert is_refusal(error_of(os.open, "fifo", os.O_RDWR))
        assert is_refusal(error_of(os.link, "fifo", "second"))
        assert not is_refusal(error_of(os.link, "missing", "second"))
        """
    )


def test_a_full_scratch_disk_is_a_refusal(tmp_path, monkeypatch):
    (tmp_path / "journal").touch()

    def is_refusal(error):
        return blame.is_guards_doing(error, str(tmp_path), guards_files=True)

    from_torch = RuntimeError("[enforce fail at inline_container.cc:664] . unexpected pos 704 vs 598")
    assert not is_refusal(from_torch)
    assert is_refusal(OSError(errno.ENOSPC, "No space left on device", "model.pt"))
    assert not is_refusal(RuntimeError("unable to allocate shared memory: No space left on device"))

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: open("/dev/full", "wb"))  # noqa: SIM115
    assert is_refusal(from_torch)
    assert not is_refusal(ValueError("shapes differ"))


def test_a_record_cut_short_does_not_hide_later_ones(tmp_path):
    (tmp_path / "journal").write_bytes(b"C 1 1 5 6\0/some/pa")
    journal.append(str(tmp_path), journal.REQUEST, "first")
    journal.append(str(tmp_path), journal.REQUEST, "second")
    assert journal.read(str(tmp_path))[-1].text == "second"
