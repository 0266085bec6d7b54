"""A job that would run for days ends soon, and still reaches all its code."""

import textwrap

import pytest
from product import rehearse

MODEL = """
model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Linear(16, 3)).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
ballast, on_gpu = torch.zeros(1 << 21), torch.zeros(1 << 21).cuda()
def step(x=None, y=None):
    on_gpu.copy_(ballast)  # an upload counts as much work and takes little time, so the budget is soon spent
    x, y = (torch.randn(32, 8), torch.randint(3, (32,))) if x is None else (x, y)
    loss = F.cross_entropy(model(x.cuda()), y.cuda())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss
def data(count):
    return TensorDataset(torch.randn(count, 8), torch.randint(3, (count,)))
"""


def long_job(folder, source, *options):
    return rehearse(folder, MODEL + textwrap.dedent(source), *options)


def test_epochs_and_loaders_are_cut_and_all_later_code_runs(tmp_path):
    done = long_job(
        tmp_path,
        """
        train = DataLoader(data(1_000_007), 32, shuffle=True, num_workers=2, pin_memory=True, persistent_workers=True)
        held_out = data(1000)
        seen, count = set(), 0
        for epoch in range(1, 501):
            if epoch == 200:
                seen.add("unfrozen")
            for i, (x, y) in enumerate(train):
                step(x, y)
                count += 1
                if count % 100_000 == 0:
                    seen.add("checkpoint")
                if count % 10**12 == 0:
                    seen.add("never")
                if i == len(train) - 1:
                    seen.add(f"last={len(x)}")
            with torch.no_grad():
                guesses = torch.cat([model(x.cuda()) for x, _ in DataLoader(held_out, 100)])
            assert len(guesses) == len(held_out)
        print(epoch, *sorted(seen))
        """,
    ).passed()
    assert done.printed == ["500 checkpoint last=7 unfrozen"]
    assert "of 31,251 batches, the last among them" in done.not_checked
    assert "of 500 rounds" in done.not_checked


def test_a_fault_in_the_last_short_batch_is_found(tmp_path):
    source = "for x, y in DataLoader(data(32 * 50_000 + 1), 32):\n    step(x, y)"
    long_job(tmp_path, source).failed(
        "batchnorm-single-sample", at="cross_entropy", says=["more than 1 value per channel"]
    )


@pytest.mark.slow
def test_a_generator_of_batches_gives_its_last(tmp_path):
    done = long_job(
        tmp_path,
        """
        x, y = data(3_200_005).tensors
        def batches():
            for start in range(0, len(x), 32):
                yield x[start : start + 32], y[start : start + 32]
        for batch in batches():
            step(*batch)
        print(len(batch[0]))
        """,
    )
    assert done.passed().printed == ["5"]


def test_loops_with_no_loader_end(tmp_path):
    done = long_job(
        tmp_path,
        """
        import itertools
        from tqdm import trange
        for last in trange(10**9, disable=True):
            step()
        count = 0
        while count < 10**9:
            step()
            count += 1
        while True:
            step()
            count += 1
            if count > 10**9:
                break
        for _ in itertools.count():
            step()
        for batch in itertools.cycle(DataLoader(data(320), 32)):
            step(*batch)
        state = torch.ones(4, device="cuda")
        for _ in range(10**12):
            state = state.sin()
            on_gpu.copy_(ballast)
        print(last)
        """,
    )
    assert done.passed().printed == ["999999999"]
    assert done.not_checked.count("the rest of the loop at") == 6


def test_an_endless_loop_ends_the_rehearsal(tmp_path):
    done = long_job(
        tmp_path, "while True:\n    try:\n        step()\n    except:\n        pass\nprint('after')"
    ).passed()
    assert done.printed == []
    assert "the code after the `while True` at train.py:20" in done.not_checked


@pytest.mark.slow
def test_loaders_that_are_zipped_or_stepped_by_hand_do_not_run_dry(tmp_path):
    done = long_job(
        tmp_path,
        """
        loader = DataLoader(data(3_200_000), 32)
        batches = iter(loader)
        for _ in range(len(loader)):
            step(*next(batches))
        for (x, y), (other, _) in zip(loader, DataLoader(data(6_400_005), 32)):
            step(x + other, y)
        print("done")
        """,
    )
    assert done.passed().printed == ["done"]


@pytest.mark.slow
def test_zipped_and_restarted_loaders_give_their_last_batches(tmp_path):
    done = long_job(
        tmp_path,
        """
        def loader(last, **options):
            return DataLoader(data(3_200_000 + last), 32, **options)
        for (x, y), (other, _) in zip(loader(3), loader(3, num_workers=1)):
            step(x + other, y)
        print(len(x))
        for (other, _), (x, y) in zip(DataLoader(data(6_400_005), 32), loader(4)):
            step(x, y)
        print(len(x), len(other))

        def forever(loader):
            while True:
                yield from loader
        sizes, endless, batches = set(), forever(loader(5)), iter([])
        for _ in range(10**7):
            try:
                x, y = next(batches)
            except StopIteration:
                batches = iter(loader(6))
                x, y = next(batches)
            other, _ = next(endless)
            step(x, y)
            sizes |= {len(x), len(other)}
        print(*sorted(sizes))
        """,
    )
    assert done.passed().printed == ["3", "4 32", "5 6 32"]


def test_branches_that_the_skipped_rounds_would_take_run_or_are_named(tmp_path):
    done = long_job(
        tmp_path,
        """
        import time
        class Schedule:
            count = 0
            def is_due(self, period):
                return self.count % period == 0
        schedule, seen, started = Schedule(), set(), time.time()
        for _ in range(10**6):
            step()
            schedule.count += 1
            if schedule.is_due(500_000):
                seen.add("periodic")
            if schedule.count == 700_000:
                seen.add("once")
            if schedule.count > 800_000 and schedule.count % 4 == 0:
                seen.add("warm")
            if schedule.count > 2 * 10**6 or schedule.is_due(10**7):
                seen.add("never")
            if time.time() - started > 1800:
                torch.save(model, "hourly.pt")
        print(*sorted(seen))
        """,
    ).passed()
    assert done.printed == ["once periodic warm"]
    assert "which never ran: `if time.time() - started > 1800:`" in done.not_checked


@pytest.mark.slow
def test_a_table_that_a_cut_left_unfilled_is_not_blamed_on_the_job(tmp_path):
    source = """
        guesses, start = torch.full((10**7,), -1), 0
        for x, _ in DataLoader(data(10**7), 32):
            guesses[start : start + len(x)] = model(x.cuda()).argmax(1).cpu()
            start += len(x)
            on_gpu.copy_(ballast)
        F.cross_entropy(torch.ones(32, 3).cuda(), guesses[-32:].cuda())
    """
    long_job(tmp_path, source).inconclusive("may be the rehearsal's doing")


def test_a_bad_index_after_cut_training_and_evaluation_is_an_error(tmp_path):
    source = """
        table, total = nn.Embedding(3, 8).cuda(), 0
        for x, y in DataLoader(data(10**7), 32):
            x, y = x.cuda(), y.cuda()
            total += step(x + table(y), y).item()
        for x, y in DataLoader(data(10**7), 32):
            y = y.cuda()
            on_gpu.copy_(ballast)
            total += model(table(y)).sum().item()
        y = torch.tensor([1, 3]).cuda()
        table(y)
    """
    long_job(tmp_path, source).failed("index-out-of-range", origin="[1, 3]")


@pytest.mark.slow
def test_a_cheap_job_runs_whole_and_full_cuts_nothing(tmp_path):
    source = "count = 0\nfor _ in range({}):\n    {}\n    count += 1\nprint(count)"
    cheap = long_job(tmp_path, source.format(300, "step()")).passed()
    assert (cheap.printed, cheap.not_checked) == (["300"], "")
    costly = source.format(600, "on_gpu.copy_(ballast)")
    assert int(long_job(tmp_path, costly).passed().printed[0]) < 600
    assert long_job(tmp_path, costly, "--full").passed().printed == ["600"]


def test_a_loop_whose_shapes_grow_is_not_cut(tmp_path):
    source = """
        positions = nn.Embedding(600, 4).cuda()
        for length in range(1, 10**9):
            on_gpu.copy_(ballast)
            positions(torch.arange(length, device="cuda"))
    """
    long_job(tmp_path, source).failed("index-out-of-range", says=["600 rows", "index 600"], fix=["too long"])


@pytest.mark.slow
def test_a_loop_that_would_fill_the_card_is_not_cut(tmp_path):
    source = """
        kept = []
        for _ in range(10**6):
            step()
            kept.append(torch.empty(1 << 24, device="cuda"))
    """
    long_job(tmp_path, source).failed("memory-growth", at="kept.append", says=["64 MiB more with every step"])


def test_lists_that_a_cut_loop_fills_keep_their_true_length(tmp_path):
    source = """
        def predict(loader):
            guesses, scores = [], []
            for x, _ in loader:
                scores.append(model(x.cuda()).detach().cpu())
                on_gpu.copy_(ballast)
                guesses.extend(scores[-1].argmax(1).tolist())
            return len(guesses), len(torch.cat(scores))
        history = {"loss": []}
        for epoch in range(10**5):
            history["loss"].append(step().item())
        print(len(history["loss"]), *predict(DataLoader(data(10**6 + 3), 32)), *predict(DataLoader(data(10**6), 50)))
    """
    assert long_job(tmp_path, source).passed().printed == ["100000 1000003 1000003 1000000 1000000"]


def test_an_exception_that_a_cut_may_have_caused_is_inconclusive(tmp_path):
    source = """
        count = 0
        for _ in range(10**6):
            step()
            count += 1
        assert count == 10**6
    """
    done = long_job(tmp_path, source).inconclusive("may be the rehearsal's doing")
    assert "--full" in done.report["findings"][0]["fixes"][0]["text"]


@pytest.mark.slow
def test_an_exception_that_a_cut_cannot_have_caused_is_an_error(tmp_path):
    source = """
        losses = []
        for _ in range(10**6):
            losses.append(step().item())
        int("ten")
    """
    long_job(tmp_path, source).failed("script-error", at='int("ten")')


def test_a_schedule_is_not_told_that_its_warm_up_is_over(tmp_path):
    source = """
        def rate(count, warm_up=500_000):
            if count < warm_up:
                return count / warm_up
            assert count - warm_up >= 0
            return 1.0
        count = 0
        while count < 10**6:
            optimizer.param_groups[0]["lr"] = 0.01 * rate(count)
            step()
            count += 1
    """
    long_job(tmp_path, source).passed()
