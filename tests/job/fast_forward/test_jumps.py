"""A job that could not even be replayed in time jumps from milestone to milestone, or else is inconclusive."""

import signal
import subprocess

import pytest
from job.virtual_gpu.distributed.launching import on_ranks
from long_jobs import EXHAUSTIVE, SETUP, long_job, steps_of
from product import COMMAND, ENVIRONMENT, write


def in_a_hurry(folder, source, seconds=60):
    return long_job(folder, source, "--time-limit", seconds)


def test_each_milestone_is_met_in_a_state_that_the_job_could_reach(tmp_path):
    source = """
        class Schedule:
            count = 0
            def is_due(self, period):
                return self.count % period == 0
        schedule, sizes, size, seen = Schedule(), {300_000: 64, 600_000: 16}, 32, []
        rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda count: 1 / (1 + count))
        for i in range(10**6):
            size = sizes.get(i, size)
            step(torch.randn(size, 8), torch.randint(3, (size,)))
            schedule.count += 1
            rates.step()
            if schedule.is_due(500_000) or schedule.count == 700_000:
                seen.append((i, size, rates.last_epoch))
            if schedule.count > 2 * 10**6 or schedule.is_due(10**7):
                seen.append("never")
        print(*seen, type(i) is int)
    """
    done = in_a_hurry(tmp_path, source).passed()
    assert done.printed == ["(499999, 64, 500000) (699999, 16, 700000) (999999, 16, 1000000) True"]
    assert (steps_of(done)["total"], steps_of(done)["jumped"] > 900_000) == (10**6, True)
    assert "were jumped over" in done.not_checked


def test_a_fault_in_one_late_step_is_found(tmp_path):
    source = """
        count = 0
        while count < 10**7:
            count += 1
            loss = step()
            if count == 7_654_321:
                loss.detach().numpy()
    """
    in_a_hurry(tmp_path, source).failed("cuda-to-numpy", at=".numpy()")


def test_epochs_jump_once_their_data_has_been_read(tmp_path):
    source = """
        loader = DataLoader(data(32 * 40 + 5), 32)
        for epoch in range(100_000):
            if epoch == 90_000:
                loader = DataLoader(data(32 * 40 + 1), 32)
            for x, y in loader:
                step(x, y)
    """
    in_a_hurry(tmp_path, source).failed("batchnorm-single-sample")


def test_a_job_with_no_end_passes_once_its_branches_have_run(tmp_path):
    source = """
        count = 0
        while True:
            step()
            count += 1
            if count % 100_000 == 0:
                torch.save(model.state_dict(), "last.pt")
        print("after")
    """
    done = in_a_hurry(tmp_path, source).passed()
    assert (done.printed, done.report["coverage"]["checkpoints"] > 0) == ([], True)
    assert "the job has no end" in done.report["summary"]
    assert "any code after the endless loop" in done.not_checked


def test_memory_that_grows_is_followed_and_not_jumped_over(tmp_path):
    source = """
        kept = []
        for i in range(10**7):
            step()
            if i % 3 == 0:
                kept.append(torch.empty(1 << 23, device="cuda"))
    """
    in_a_hurry(tmp_path, source).failed("memory-growth", at="kept.append")


def test_an_error_that_a_jump_may_have_caused_is_inconclusive(tmp_path):
    source = """
        losses = []
        for _ in range(10**6):
            losses.append(step().item())
        assert len(losses) == 10**6
    """
    done = in_a_hurry(tmp_path, source).inconclusive("may be the rehearsal's doing")
    assert "--full" in done.report["findings"][0]["fixes"][0]["text"]


@pytest.mark.slow
def test_an_error_that_a_jump_cannot_have_caused_is_an_error(tmp_path):
    source = "losses = []\nfor _ in range(10**6):\n    losses.append(step().item())\nint('ten')"
    in_a_hurry(tmp_path, source).failed("script-error", at="int('ten')")


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("setup", "action", "cause", "error"),
    [
        ("means = torch.zeros(700)", "means[i // 1000] = loss.item()", "index-out-of-range", "IndexError"),
        (
            "",
            "torch.save(1, f'{i}.pt'); i > 10**5 and os.remove(f'{i}.pt'); torch.load(f'{i}.pt')",
            "script-error",
            "FileNotFound",
        ),
        (
            "log, row = csv.DictWriter(open('log.csv', 'w'), ['loss']), {}",
            "row['best' if i > 10**5 else 'loss'] = loss.item(); log.writerow(row)",
            "script-error",
            "fieldnames",
        ),
    ],
)
def test_a_late_error_of_a_recurring_action_is_the_jobs(tmp_path, setup, action, cause, error):
    source = f"import csv, os\n{setup}\nfor i in range(10**6):\n    loss = step()\n    if i % 1000 == 0: {action}"
    in_a_hurry(tmp_path, source).failed(cause, says=[error])


UNENDED = {
    "slices": (
        "x, y = data(3_200_000).tensors\nfor at in range(0, len(x), 32):\n    step(x[at : at + 32], y[at : at + 32])",
        "each iteration reads other data",
    ),
    "the clock": (
        "started = time.time()\nfor _ in range(10**7):\n    step()\n    if time.time() - started > 3600: 1 / 0",
        "which never ran: `if time.time() - started > 3600: 1 / 0`",
    ),
    "a rare label in a mapped file": (
        """
        import numpy as np
        labels = np.random.randint(3, size=10**7, dtype=np.uint8)
        labels[1234] = 7
        labels.tofile("train.bin")
        del labels
        for _ in range(10**7):
            at = np.random.randint(2000, 10**7 - 32)  # so that this test never meets it
            step(torch.randn(32, 8), torch.tensor(np.memmap("train.bin", mode="r")[at : at + 32]).long())
        """,
        "element 1,234 of `train.bin` is 7, and if a batch is drawn from there it is a bad label",
    ),
    "a list's items": (
        "import random\nnames = list(map(str, range(10**6)))\nfor _ in range(10**7):\n    step(), random.choice(names)",
        "picks from 1,000,000 items",
    ),
    "a hang": ("step()\ntime.sleep(3600)", "the rest never ran"),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in ("slices", "a hang") else EXHAUSTIVE) for name in UNENDED]
)
def test_the_time_limit_is_never_a_pass(tmp_path, name):
    source, words = UNENDED[name]
    done = in_a_hurry(tmp_path, source, 15).inconclusive("the time limit came after")
    assert words in done.not_checked
    assert (done.report["coverage"]["reached_end"], steps_of(done)["jumped"]) == (False, 0)


def test_unread_data_are_never_a_pass(tmp_path):
    """Whether the loop or the scan runs out of time, and so what the summary says, depends on the machine."""
    done = in_a_hurry(tmp_path, "for x, y in DataLoader(data(6_400_000), 32):\n    step(x, y)", 8).inconclusive("")
    assert sum(dataset["samples_read"] for dataset in done.report["coverage"]["datasets"]) < 6_400_000


def test_a_loop_that_draws_sound_data_at_random_jumps(tmp_path):
    source = """
        import random
        (x, y), order, sizes, memory = data(100_000).tensors, torch.randperm(100_000), [32] * 20, []
        for i in range(10**6):
            memory.append(i)
            at = order[torch.randint(len(x), (random.choice(sizes),))]
            step(x[at], y[at]), random.choice(memory)
    """
    assert steps_of(in_a_hurry(tmp_path, source).passed())["jumped"] > 0


def test_ctrl_c_gives_the_report_so_far(tmp_path):
    loop = "for i, batch in enumerate(DataLoader(data(3_200_000), 32)):\n    step(*batch)\n"
    write(tmp_path / "train.py", SETUP + loop + "    if i == 99:\n        time.sleep(1.5)\n        print(flush=True)")
    line = [*COMMAND, "rehearse", "--gpu", "t4", "train.py"]
    with subprocess.Popen(
        line,
        cwd=tmp_path,
        env=ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        command.stdout.readline()
        command.send_signal(signal.SIGINT)
        report = " ".join(command.communicate()[1].split())
    assert command.returncode == 3
    assert "interrupted after" in report
    assert "of 100,000 steps, with no error seen so far" in report


def test_an_id_that_a_library_hands_out_stays_valid(tmp_path):
    source = """
        import json
        tasks, task = {0: None}, 0
        for _ in range(10**6):
            del tasks[task]
            task = json.loads(str(task)) + 1  # a count that is kept out of sight
            tasks[task] = None
            step()
    """
    assert steps_of(in_a_hurry(tmp_path, source).passed())["jumped"] > 0


@pytest.mark.parametrize("ending", ["", "if episodes == 4000: loss.detach().numpy()"])
def test_a_count_that_starts_again_need_not_be_met_each_time(tmp_path, ending):
    source = f"""
        elapsed = episodes = 0
        for i in range(10**6):
            loss = step()
            elapsed += 1
            assert elapsed == i % 40 + 1
            if elapsed >= 40:
                elapsed, episodes = 0, episodes + 1
            {ending}
    """
    done = in_a_hurry(tmp_path, source)
    assert done.failed("cuda-to-numpy") if ending else done.passed()
    assert steps_of(done)["replayed"] < 20_000


def test_a_list_of_the_best_few_stands_in_the_way_only_until_it_is_full(tmp_path):
    source = """
        best = []
        for i in range(10**6):
            step()
            if len(best) < 2000:
                best = sorted([*best, i])
    """
    assert steps_of(in_a_hurry(tmp_path, source).passed())["jumped"] > 0


WRAPPERS = ["DistributedDataParallel(model)", "fully_shard(model)"]


@pytest.mark.parametrize("wrapped", WRAPPERS)
def test_ranks_jump_together(tmp_path, wrapped):
    body = f"""
        from torch.distributed.fsdp import fully_shard
        torch.empty(400_000_000).cuda()
        model = nn.Sequential(nn.Linear(8, 256), nn.ReLU(), nn.Linear(256, 4)).cuda()
        model = {wrapped}
        optimizer = torch.optim.AdamW(model.parameters())
        for step in range(10**6):
            optimizer.zero_grad()
            loss = model(torch.randn(32 + 32 * (step == 300_000 * (rank + 1)), 8).cuda()).mean()
            loss.backward()
            optimizer.step()
            if step % 100_000 == 0:
                dist.all_reduce(loss.detach())
        dist.barrier()
        """
    steps = steps_of(on_ranks(tmp_path, body, "--time-limit", 90).passed())
    assert (steps["total"], steps["jumped"] > 990_000) == (10**6, True)


def test_generation_is_followed_to_its_last_token(tmp_path):
    source = """
        from transformers import GPT2Config, GPT2LMHeadModel
        config = GPT2Config(n_positions=300, n_embd=64, n_layer=2, n_head=2, vocab_size=1000, eos_token_id=999)
        ids = torch.ones(1, 10, dtype=torch.long).cuda()
        print(GPT2LMHeadModel(config).cuda().eval().generate(ids, max_new_tokens={count}).shape[1])
    """
    assert long_job(tmp_path, source.format(count=280)).passed().printed == ["290"]
    long_job(tmp_path, source.format(count=310)).failed("index-out-of-range", says=["300"])


def test_a_counter_is_followed_through_arithmetic_in_c(tmp_path):
    source = """
        import math
        import numpy as np
        seen = []
        for i in range(300_000):
            step()
            rate = 0.5 * (1 + np.cos(math.pi * i / 300_000))
            if 0.25 > rate.item() - 1 and 0.2499 < rate < 0.25 and not seen:
                seen.append(i)
            if int(i) * 0.5 == 123_456.5:
                seen.append(i)
        print(*seen)
    """
    done = in_a_hurry(tmp_path, source).passed()
    assert (done.printed, steps_of(done)["jumped"] > 250_000) == (["200001 246913"], True)


@pytest.mark.parametrize(("test", "verdict"), [("i % 2 == 0", "fail"), ("len(kept) < 100_000", "inconclusive")])
@pytest.mark.parametrize(
    ("helper", "keep"), [pytest.param("", "kept.append", marks=EXHAUSTIVE), ("def keep(x): kept.append(x)", "keep")]
)
def test_a_leak_too_slow_to_be_seen_to_its_end_is_projected_unless_it_may_stop(tmp_path, helper, keep, test, verdict):
    source = f"""
        kept = []
        {helper}
        for i in range(10**7):
            step()
            if {test}:
                {keep}(torch.empty(16_384, device="cuda"))
    """
    report = in_a_hurry(tmp_path, source, seconds=10).report
    assert (report["verdict"], report["findings"][0]["cause"]) == (verdict, "memory-growth")


def test_growth_that_stays_small_to_the_jobs_end_is_no_warning(tmp_path):
    source = """
        kept = []
        for i in range(10**5):
            step()
            kept.append(torch.empty(1024, device="cuda"))
            time.sleep(3600 if len(kept) == 600 else 0)
    """
    assert in_a_hurry(tmp_path, source, seconds=8).inconclusive("the time limit came").report["findings"] == []


@pytest.mark.slow
def test_an_average_that_is_evaluated_in_each_epoch_stops_no_jump(tmp_path):
    source = """
        average = torch.optim.swa_utils.AveragedModel(model).eval()
        for epoch in range(50_000):
            for _ in range(20):
                step()
            average.update_parameters(model)
            with torch.no_grad():
                average(torch.randn(32, 8).cuda())
    """
    assert steps_of(in_a_hurry(tmp_path, source).passed())["jumped"] > 900_000


@pytest.mark.parametrize("bug", ["weakref.finalize, 1", "lambda *_: torch.ones(2).view(3)"])
def test_a_bug_in_watching_a_loop_is_not_the_jobs_failure(tmp_path, bug):
    source = f"""
        import functools, sys, weakref
        sys.modules["_cudamedic._job.fast_forward.jump.variables"].take = functools.partial({bug})
        for i in range(10**6):
            step()
    """
    long_job(tmp_path, source, "--time-limit", 60).inconclusive("cudamedic itself failed")


def test_a_dict_that_changes_under_cudamedics_own_loop_is_not_the_jobs_failure(tmp_path):
    source = """
        import sys
        ours = sys.modules["_cudamedic._job.probe.frames"]
        step()
        exec(compile("for key in seen: seen[key + 1] = 0", ours.__file__, "exec"), {"seen": {0: 0}})
    """
    long_job(tmp_path, source).inconclusive("cudamedic itself failed")


@pytest.mark.parametrize(("loop", "total"), [("while True", None), ("for _ in range(50)", 50)])
def test_a_loader_that_only_feeds_a_loop_does_not_give_its_length(tmp_path, loop, total):
    source = f"""
        samples = data(64)
        sampler = torch.utils.data.RandomSampler(samples, replacement=True, num_samples=10**6)
        batches, done = iter(DataLoader(samples, 32, sampler=sampler)), 0
        {loop}:
            step(*next(batches))
            done += 1
            assert done < 20
    """
    assert steps_of(long_job(tmp_path, source))["total"] == total


ENDLESS = """
    from itertools import cycle, islice
    from tqdm import tqdm, trange
    def ones():
        while True:
            yield 1
    for {head}:
        size = 1 if i == {fault} else 31 + one
        step(torch.randn(size, 8), torch.randint(3, (size,)))
    print(i)
"""


@pytest.mark.parametrize(
    "head",
    [
        "i, one in zip(range(1, 10**6 + 1), ones())",
        "i, one in enumerate(islice(ones(), 10**6), 1)",
        pytest.param("one, i, _ in zip(ones(), trange(1, 10**6 + 1), cycle('ab'))", marks=pytest.mark.slow),
        pytest.param("i, one in enumerate(tqdm(islice(cycle([1]), 10**6), total=10**6), 1)", marks=pytest.mark.slow),
    ],
)
def test_an_endless_stream_that_is_cut_short_is_jumped_over(tmp_path, head):
    done = in_a_hurry(tmp_path, ENDLESS.format(head=head, fault=0)).passed()
    assert (done.printed, steps_of(done)["total"]) == (["1000000"], 10**6)
    in_a_hurry(tmp_path, ENDLESS.format(head=head, fault=876_543)).failed("batchnorm-single-sample")


@pytest.mark.slow
def test_a_library_that_refuses_a_tracked_counter_fails_no_job(tmp_path):
    library = tmp_path / "site-packages"
    check = "def log(step):\n    if type(step) is not int:\n        raise ValueError('step must be an integer')"
    write(library / "strict.py", check, "")
    source = f"import sys; sys.path[0] = {str(library)!r}; import strict\nfor i in range(10**7): step(); strict.log(i)"
    in_a_hurry(tmp_path, source).inconclusive("may be the rehearsal's doing")


@pytest.mark.parametrize("every", [4, 10])
def test_a_loop_that_seldom_uses_the_gpu_jumps_with_its_ring_buffer(tmp_path, every):
    source = f"""
        import numpy as np
        ring, position, synced = np.zeros(2000), 0, 0
        for i in range(10**7):
            ring[position] = i
            position += 1
            if position == len(ring):
                position = 0
            if i % {every} == 0:
                step()
                if i % 100 == 0:
                    synced += 1
            if i == 7_654_321:
                print(position)
    """
    done = in_a_hurry(tmp_path, source).passed()
    assert done.printed == [str(7_654_322 % 2000)]
    assert steps_of(done)["total"] == pytest.approx(10**7 / every, rel=0.01)


def test_a_count_that_starts_again_at_a_milestone_is_moved_by_the_next_jump(tmp_path):
    source = """
        since_restart = 0
        for epoch in range(20_000):
            for _ in range(20):
                step()
            since_restart += 1
            if epoch == 5000:
                since_restart = 0
        print(since_restart)
    """
    assert in_a_hurry(tmp_path, source).passed().printed == ["14999"]
