"""`watch` and `pick_gpu`, which work in the caller's own process. One job on virtual GPUs holds every case."""

import json
import sys

import pytest
from product import cudamedic as command
from product import write

import cudamedic

JOB = """\
import json, os, threading
import cudamedic

seen = {}
seen["pick"] = [cudamedic.pick_gpu(), torch.cuda.is_initialized()]
torch.cuda.set_device(seen["pick"][0])
table = nn.Embedding(10, 4).cuda()
os.environ["CUDA_VISIBLE_DEVICES"] = "1"  # too late: CUDA has started
seen["late pick"] = cudamedic.pick_gpu()
os.environ["CUDA_VISIBLE_DEVICES"] = "2,0,1"

def attempt(name, block):
    try:
        with cudamedic.watch() as watched:
            block()
    except BaseException as error:
        seen[name + " raised"] = type(error).__name__
    first = watched.report and watched.report.findings[0]
    seen[name] = first and [first.cause, first.location.source, *watched.report.notes]

def healthy():
    table(torch.tensor([3]).cuda()).sum().backward()

def mixed():
    torch.ones(2).cuda() + torch.ones(2)

def interrupted():
    raise KeyboardInterrupt

def too_large():
    torch.empty(2**40, device="cuda")

def bad_index():
    rows = table(torch.tensor([3, 12]).cuda())
    rows.sum().item()

patchable = lambda: [dict(vars(each)) for each in (F, nn.Module, nn.Embedding, torch.Tensor)]
before = patchable()
attempt("healthy", healthy)
thread = threading.Thread(target=attempt, args=("thread", mixed))
thread.start()
thread.join()
attempt("interrupted", interrupted)
attempt("outer", lambda: (attempt("inner", too_large), bad_index()))
seen["restored"] = patchable() == before
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    script = write(tmp_path_factory.mktemp("job") / "job.py", JOB)
    machine = ("--gpu", "4xt4", "--busy", "2=9GiB", "--busy", "0=2GiB", "--busy", "1=5GiB")
    done = command("emulate", *machine, "--", "env", "CUDA_VISIBLE_DEVICES=2,0,1", sys.executable, script)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.mark.xdist_group("api-watch")
class TestInAJob:
    def test_the_freest_visible_gpu_is_given_as_torch_numbers_it(self, job):
        assert (job[0]["pick"], job[0]["late pick"]) == ([1, False], 1)

    def test_a_healthy_or_interrupted_block_has_no_report(self, job):
        seen, _ = job
        assert (seen["healthy"], seen["interrupted"], seen["interrupted raised"]) == (None, None, "KeyboardInterrupt")

    def test_a_failure_is_printed_kept_and_raised(self, job):
        seen, printed = job
        assert seen["thread"][:2] == ["device-mismatch", "torch.ones(2).cuda() + torch.ones(2)"]
        assert (seen["inner"][0], seen["inner raised"]) == ("oom-huge-allocation", "OutOfMemoryError")
        assert [printed.count(f"error[{seen[name][0]}]") for name in ("thread", "inner", "outer")] == [1, 1, 1]

    def test_a_late_assertion_gets_its_true_line_and_asks_for_a_restart(self, job):
        seen, _ = job
        assert seen["outer"][:2] == ["index-out-of-range", "rows = table(torch.tensor([3, 12]).cuda())"]
        assert ["restart" in " ".join(seen[name]) for name in ("inner", "outer")] == [False, True]

    def test_torch_is_left_as_it_was(self, job):
        assert job[0]["restored"]


@pytest.mark.parametrize("method", ["start", "diagnose", "stop"])
def test_a_fault_of_ours_reaches_neither_the_block_nor_its_error(method, monkeypatch):
    from cudamedic._api.in_process import InProcessProbe

    def broken(self, *arguments):
        original(self, *arguments)
        raise OSError("ours")

    original, error = getattr(InProcessProbe, method), KeyError("theirs")
    monkeypatch.setattr(InProcessProbe, method, broken)
    with pytest.raises(KeyError) as raised, cudamedic.watch() as watched:
        raise error
    assert (raised.value is error, error.__context__) == (True, None)
    assert watched.report.verdict == ("fail" if method == "stop" else "inconclusive")
