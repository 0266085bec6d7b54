"""An output option replaces an earlier output of its own kind, and never a file of the user's."""

import dataclasses
import json
import pickle
import subprocess

import pytest
from product import COMMAND, ROOT, cudamedic, write

import cudamedic as package

ERROR = "RuntimeError: CUDA error: invalid device ordinal\n"
WATCHED = package.Report("watch", "pass", "the job ended with no error", "Tesla T4").to_json()


@pytest.mark.parametrize(
    ("arguments", "content"),
    [
        ("explain --json mine rank1.log", ERROR),  # what `--json rank*.log` becomes
        ("explain --json mine rank1.log", WATCHED),  # and `--json report.*.json`
        ("rehearse --json mine job.py", "lr: 0.1\n"),
        ("rehearse --json mine job.py", '{"schema": 1, "command": "fit", "epochs": 3}'),
        ("rehearse --html mine job.py", "<!doctype html><title>My results</title>"),
        ("rehearse --html mine job.py", WATCHED),
        ("rehearse --snapshot mine job.py", pickle.dumps({"segments": [], "device_traces": []}, 4)),
        ("fit --json mine job.py", "lr: 0.1\n"),
        ("fix --html mine job.py", "lr: 0.1\n"),
        ("watch --json mine job.py", "lr: 0.1\n"),
        ("env --json mine", "lr: 0.1\n"),
    ],
)
def test_a_file_of_another_kind_is_refused_before_the_work(tmp_path, arguments, content):
    content = content.encode() if isinstance(content, str) else content
    (tmp_path / "mine").write_bytes(content)
    (tmp_path / "rank1.log").write_text(ERROR)
    write(tmp_path / "job.py", "print('ran')", preamble="")
    done = cudamedic(*arguments.split(), cwd=tmp_path, is_cold=True)
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    assert "would overwrite mine" in line
    assert (tmp_path / "mine").read_bytes() == content


def test_each_output_replaces_its_own_kind_and_an_empty_file(tmp_path):
    options = ["--json", "a", "--html", "b", "--snapshot", "c"]
    (tmp_path / "a").touch()
    outputs = []
    for size in (1, 1 << 20):
        write(tmp_path / "job.py", f"kept = torch.ones({size}).cuda()")
        assert cudamedic("rehearse", "--gpu", "t4", *options, "job.py", cwd=tmp_path).returncode == 0
        outputs.append([(tmp_path / name).read_bytes() for name in "abc"])
    assert all(first != second for first, second in zip(*outputs, strict=True))


def test_a_file_that_the_job_has_written_meanwhile_stays(tmp_path):
    write(tmp_path / "job.py", "open('results.json', 'w').write('[0.93]')", preamble="")
    done = cudamedic("watch", "--json", "results.json", "job.py", cwd=tmp_path)
    assert (done.returncode, (tmp_path / "results.json").read_text()) == (0, "[0.93]")
    assert "would overwrite results.json" in done.stderr


def test_a_report_to_a_redirected_stream_keeps_what_is_there(tmp_path):
    (tmp_path / "all").write_text("earlier\n")
    with open(tmp_path / "all", "a") as output:
        subprocess.run([*COMMAND, "explain", "--json", "/dev/stderr"], input=ERROR, text=True, stderr=output)
    first, _, rest = (tmp_path / "all").read_text().partition("\n")
    assert (first, json.loads(rest)["verdict"]) == ("earlier", "fail")


def test_saving_a_report_from_python_keeps_to_the_same_rule(tmp_path):
    (tmp_path / "config.json").write_text('{"lr": 0.1}')
    with pytest.raises(package.MisuseError, match="would overwrite"):
        package.Report("explain", "pass", "no error", "").save(tmp_path / "config.json")
    assert (tmp_path / "config.json").read_text() == '{"lr": 0.1}'


def test_no_text_of_a_saved_report_carries_a_control_character_to_the_terminal(tmp_path):
    choices = ("command", "verdict", "severity", "confidence", "phase", "state", "compute_mode", "outcome", "bound")
    choices += ("effect",)

    def spoil(value, key=""):
        if isinstance(value, dict):
            return {name: spoil(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [spoil(item) for item in value]
        is_free = isinstance(value, str) and key not in choices
        return f"{value}\x1b]0;owned\x07\x9b2J" if is_free else value

    reports = sorted((ROOT / "tests" / "api" / "reports").glob("*/*.json"))
    assert reports
    for file in reports:
        (tmp_path / file.name).write_text(json.dumps(spoil(json.loads(file.read_text()))))
        shown = str(dataclasses.replace(package.load_report(tmp_path / file.name)))
        done = cudamedic("explain", tmp_path / file.name)
        assert "owned" in shown
        assert not set("\x1b\x07\x9b") & set(shown + done.stdout + done.stderr)
