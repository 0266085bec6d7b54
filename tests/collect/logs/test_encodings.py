"""A path comes out as it was written, in whichever encoding the log was saved."""

import io

import pytest
from diagnose.log.reading import explain
from hypothesis import given, settings
from hypothesis import strategies as st

TRACEBACK = """Traceback (most recent call last):
  File "{path}", line 12, in <module>
    loss = model(x)
RuntimeError: Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!
"""


@pytest.mark.parametrize("steps", [0, 5000])
@pytest.mark.parametrize(
    ("encoding", "folder"),
    [
        ("cp1251", "Иван/проект"),
        ("cp1251", "Мария/диплом"),
        ("cp1252", "José/données"),
        ("cp1252", "Jürgen/Übung"),
        ("utf-16-le", "Иван/проект"),
        ("utf-16-be", "José/数据"),
        ("utf-16", "José/数据"),
        ("utf-32", "José/数据"),
        ("utf-8", "José/数据"),
        ("utf-8-sig", "José/数据"),
    ],
)
def test_a_path_is_not_garbled(encoding, folder, steps):
    path = f"C:/Users/{folder}/train.py"
    text = "".join(f"step {step} loss {1 / (step + 1):.4f}\n" for step in range(steps)) + TRACEBACK.format(path=path)
    [finding] = explain([io.BytesIO(text.encode(encoding))]).findings
    assert (finding.cause, finding.location.file) == ("device-mismatch", path)


@pytest.mark.parametrize("damage", [b"", bytes(5000), "█".encode()[:2]], ids=["none", "a hole", "half a character"])
def test_progress_bars_that_cross_blocks_leave_a_log_in_utf_8(damage):
    bars = "".join(f"{step}%|{'█' * (step % 50)}|\n" for step in range(3000)).encode()
    [finding] = explain([io.BytesIO(bars + damage + b"\n" + TRACEBACK.format(path="/é/a.py").encode())]).findings
    assert finding.location.file == "/é/a.py"


def test_one_stray_byte_does_not_spoil_a_log():
    [finding] = explain([io.BytesIO(b"caf\xe9\n" + TRACEBACK.format(path="/a.py").encode())]).findings
    assert finding.cause == "device-mismatch"


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.text(st.characters(categories=["Ll", "Lu", "Lo"]), min_size=1, max_size=20))
def test_utf_8_is_never_taken_for_a_code_page(folder):
    [finding] = explain([io.BytesIO(TRACEBACK.format(path=f"/{folder}/a.py").encode())]).findings
    assert finding.location.file == f"/{folder}/a.py"
