"""What the guard means for a whole rehearsal: its verdict, its report, and the real run that follows."""

import io
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from guard.harness import needs_landlock
from guard.servers import Daemon
from product import cudamedic, rehearse, write

STEP = """
    model = nn.Linear(2, 1).cuda()
    model(torch.ones(4, 2).cuda()).sum().backward()
    """
PUBLISH = """
    import os, socket, subprocess, urllib.request
    urllib.request.urlopen(os.environ["URL"] + "/webhook", b"accuracy 1.0")
    subprocess.run(["sbatch", "train.py"], check=True)
    def record():
        with socket.create_connection(("127.0.0.1", int(os.environ["PORT"]))) as database:
            database.sendall(b"update runs")
    """
PREDICT = """
    model = nn.Linear(8, 1).cuda()
    rows = []
    with torch.no_grad():
        for i in range({count}):
            rows.append(f"{{i}},{{model(torch.randn(1, 8).cuda()).item():.4f}}")
    open("submission.csv", "w").write("\\n".join(rows))
    """


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def database():
    with Daemon("tcp") as running:
        yield running


@pytest.fixture
def variables(tmp_path, server, database):
    sbatch = write(tmp_path / "bin/sbatch", "#!/bin/sh\necho really submitted", preamble="")
    sbatch.chmod(0o755)
    return {
        "URL": server.url,
        "PORT": str(database.address[1]),
        "PATH": f"{sbatch.parent}:{os.environ['PATH']}",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "no_proxy": "127.0.0.1",
    }


def test_nothing_is_published_and_the_report_lists_it(work, server, database, variables):
    done = rehearse(work, STEP + PUBLISH + "record()", env=variables).inconclusive(f"--allow-host {database.name}")
    assert (server.changes, database.received(), done.printed) == ([], [], ["Submitted batch job 1"])
    assert done.report["held_back"] == [
        {"kind": "request", "what": f"POST {server.url}/webhook", "host": server.host},
        {"kind": "command", "what": "sbatch train.py", "host": None},
        {"kind": "connection", "what": database.name, "host": database.name},
    ]
    assert all(each["what"] in done.notes for each in done.report["held_back"])


def test_only_the_allowed_host_is_reached(work, server, database, variables):
    rehearse(work, STEP + PUBLISH + "record()", "--allow-host", database.name, env=variables).passed()
    assert (server.changes, database.received()) == ([], [b"update runs"])


def test_a_job_that_goes_on_without_its_database_passes_with_a_remark(work, database, variables):
    done = rehearse(work, PUBLISH + "try: record()\n    except OSError: pass" + STEP, env=variables).passed()
    assert f"once connected to {database.name}" in done.not_checked


def test_what_was_held_back_does_not_hide_a_fault(work, variables):
    source = PUBLISH + "try: record()\n    except OSError: pass\n    torch.ones(2).cuda() + torch.ones(2)"
    rehearse(work, source, env=variables).failed("device-mismatch")


def test_a_made_up_answer_is_not_the_jobs_fault(work, server, variables):
    source = """
    import json, os, urllib.request
    answer = json.load(urllib.request.urlopen(os.environ["URL"] + "/judge", b"text"))
    print(answer["score"])
    """
    rehearse(work, STEP + source, env=variables).inconclusive(f"--allow-host {server.host}")


def test_a_mistyped_host_is_misuse(work):
    process = cudamedic("rehearse", "--allow-host", "a,b", write(work / "train.py", ""))
    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1)
    assert "--allow-host takes one HOST" in process.stderr


def test_a_server_that_the_job_put_in_the_background_is_its_own(work):
    """As with `nohup server &` or a program that makes itself a daemon, the server's parent has gone."""
    source = """
    import os, socket
    reader, writer = os.pipe()
    if not os.fork():
        if not os.fork():
            os.setsid()
            server = socket.create_server(("127.0.0.1", 0))
            os.write(writer, b"%d" % server.getsockname()[1])
            server.accept()[0].sendall(b"hello")
        os._exit(0)
    os.wait()
    print(socket.create_connection(("127.0.0.1", int(os.read(reader, 9)))).recv(9).decode())
    """
    done = rehearse(work, source + STEP, is_cold=True).passed()
    assert (done.printed, done.report["held_back"]) == (["hello"], [])


@pytest.mark.parametrize(
    ("proof", "unpack"),
    [
        ("data", "zipfile.ZipFile('data/set.zip').extractall('data')"),
        pytest.param(
            "data/set.zip",
            "subprocess.run(['unzip', '-qd', 'data', 'data/set.zip'], check=True)",
            marks=pytest.mark.skipif(not shutil.which("unzip"), reason="needs unzip"),
        ),
    ],
)
def test_the_real_run_prepares_its_data_as_if_there_had_been_no_rehearsal(work, server, variables, proof, unpack):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("rows.csv", "1,2")
    server.files = {"/set.zip": archive.getvalue()}
    prepare = f"""
    import os, shutil, subprocess, urllib.request, zipfile
    if not os.path.exists({proof!r}):
        os.makedirs("data")
        urllib.request.urlretrieve(os.environ["URL"] + "/set.zip", "data/set.zip")
        {unpack}
        shutil.copy("data/rows.csv", "data/train.csv")
    print(open("data/train.csv").read())
    """
    assert rehearse(work, prepare + STEP, env=variables).passed().printed == ["1,2"]
    assert os.listdir(work) == ["train.py"]
    write(work / "train.py", prepare, preamble="")
    assert subprocess.check_output([sys.executable, "train.py"], cwd=work, env=variables, text=True) == "1,2\n"


def test_rows_that_a_jump_left_out_are_not_kept(work, variables):
    (work / "submission.csv").write_text("real")
    done = rehearse(work, PREDICT.format(count=10**7), "--keep-writes", "--time-limit", 60, env=variables).passed()
    assert (work / "submission.csv").read_text() == "real"
    assert "train.py:10 were jumped over" in done.notes
    [copy] = Path(variables["XDG_CACHE_HOME"]).rglob("submission.csv")
    assert str(copy.parent) in done.notes


def test_rows_that_were_all_computed_are_kept(work):
    rehearse(work, PREDICT.format(count=300), "--keep-writes", "--full").passed()
    assert [row.split(",")[0] for row in (work / "submission.csv").read_text().split()] == list(map(str, range(300)))


def test_skipped_values_are_not_kept(work, variables):
    source = "x = torch.randn(16384, 16384, device='cuda')\ntorch.save((x @ x)[0, :4].clone(), 'result.pt')"
    done = rehearse(work, source, "--keep-writes", env=variables).passed()
    assert os.listdir(work) == ["train.py"]
    assert "add `--values exact`" in done.notes


def test_a_file_that_the_job_takes_to_be_uploaded_is_not_deleted(work, server, variables):
    (work / "best.pt").write_text("weights")
    source = "import os, urllib.request\n    urllib.request.urlopen(os.environ['URL'], b'x')\n    os.remove('best.pt')"
    done = rehearse(work, STEP + source, "--keep-writes", env=variables).passed()
    assert (work / "best.pt").exists()
    assert f"--allow-host {server.host}" in done.notes


def test_only_the_jobs_own_processes_get_its_signals(work):
    """Launch scripts often begin with `pkill python`."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as real_run:
        source = f"""
    import os, psutil, subprocess
    own = subprocess.Popen(["sleep", "100"], start_new_session=True)
    for pid in ({real_run.pid}, *(each.pid for each in psutil.Process().parents()[:2])):
        subprocess.run(f"kill -9 {{pid}}", shell=True, check=True)
    os.killpg({real_run.pid}, 15)
    subprocess.run(f"kill {{own.pid}}", shell=True, check=True)
    print(own.wait())
    """
        done = rehearse(work, source + STEP, is_cold=True).passed()
        assert (real_run.poll(), done.printed) == (None, ["-15"])
    assert [each["kind"] for each in done.report["held_back"]] == ["signal"] * 4
    assert f"signal 9 to process {real_run.pid} (cat)" in done.notes


@needs_landlock
def test_a_downloader_that_cannot_write_is_not_the_jobs_fault(work, database, static_client):
    program = static_client.rename(static_client.with_name("aria2c"))
    source = f"import subprocess\n    subprocess.run(['{program}', '{database.address[1]}', 'data'], check=True)"
    rehearse(work, STEP + source, is_cold=True).inconclusive("kept `aria2c` from writing files")
    assert os.listdir(work) == ["train.py"]
