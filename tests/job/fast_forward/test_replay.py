"""Every line of a job's loops runs, and a model's call is left out only if it can do nothing new."""

import textwrap

import pytest
from long_jobs import long_job, steps_of
from product import write

from cudamedic._job.fast_forward.replay.records import Family


def replayed(done, at_least=50):
    assert (steps_of(done)["replayed"] >= at_least, steps_of(done)["jumped"]) == (True, 0), steps_of(done)
    return done


def test_every_line_runs_and_the_report_says_how_far_the_job_got(tmp_path):
    source = """
        train, held_out = DataLoader(data(32 * 50 + 7), 32, shuffle=True, num_workers=2), DataLoader(data(100), 50)
        schedule, losses = torch.optim.lr_scheduler.StepLR(optimizer, 100, 0.5), []
        for epoch in range(6):
            model.train()
            for x, y in train:
                losses.append(step(x, y).item())
                schedule.step()
            model.eval()
            with torch.no_grad():
                guesses = torch.cat([model(x.cuda()) for x, _ in held_out])
            if epoch % 2:
                torch.save(model.state_dict(), "last.pt")
        print(len(losses), len(guesses), *schedule.get_last_lr())
    """
    done = replayed(long_job(tmp_path, source).passed(), 250)
    assert done.printed == ["306 100 0.00125"]
    assert done.process.stderr.splitlines()[-1].startswith("coverage: 306 of 306 steps, 6 validations, 3 checkpoints")
    coverage = done.report["coverage"]
    assert (coverage["reached_end"], coverage["optimizer_steps"], coverage["never_ran"]) == (True, 306, [])
    assert [(each["samples_read"], each["samples"]) for each in coverage["datasets"]] == [(1607, 1607), (100, 100)]


def test_full_replays_nothing_and_replay_finds_the_same_peak(tmp_path):
    source = """
        optimizer = torch.optim.AdamW(model.parameters())
        for i in range(120):
            rows = 200_000 if i == 100 else 50_000
            step(torch.ones(rows, 8), torch.zeros(rows, dtype=torch.long))
        print(int(optimizer.state[model[0].weight]["step"]), torch.cuda.max_memory_allocated())
    """
    source = "torch.cuda.reset_peak_memory_stats()\n" + textwrap.dedent(source)
    default, full = replayed(long_job(tmp_path, source).passed()), long_job(tmp_path, source, "--full").passed()
    assert steps_of(full) == {"rehearsed": 120, "replayed": 0, "jumped": 0, "total": 120}
    assert default.printed == full.printed


LATE_FAULTS = {
    "a label": ("y[3] = 3", "label-out-of-range"),
    "a batch of one": ("x, y = x[:1], y[:1]", "batchnorm-single-sample"),
    "another dtype": ("x = x.double()", "dtype-mismatch"),
    "a narrower input": ("x = x[:, :7]", "shape-mismatch"),
    "a larger batch": ("x, y = torch.ones(6_000_000, 8), torch.zeros(6_000_000, dtype=torch.long)", "oom-capacity"),
    "a replaced layer": ("model[3] = nn.Linear(255, 3).cuda()", "shape-mismatch"),
    "a replaced weight": ("model[3].weight = nn.Parameter(torch.ones(3, 255).cuda())", "shape-mismatch"),
    "a weight's new data": ("model[3].weight.data = torch.ones(3, 255).cuda()", "shape-mismatch"),
    "a layer that is moved": ("model[3].cpu()", "device-mismatch"),
    "frozen weights": ("model.requires_grad_(False)", "no-grad-path"),
    "a new hook": ("model[2].register_forward_hook(lambda *call: call[-1].numpy(force=False))", "cuda-to-numpy"),
}


@pytest.mark.parametrize("name", LATE_FAULTS)
def test_what_is_new_is_rehearsed(tmp_path, name):
    change, cause = LATE_FAULTS[name]
    source = f"""
        for i in range(200):
            x, y = torch.randn(32, 8), torch.randint(3, (32,))
            if i == 150:
                {change}
            step(x, y)
    """
    done = long_job(tmp_path, source)
    done.failed(cause)
    assert replayed(done).report["coverage"]["optimizer_steps"] == 150


# Each is the body of a module whose call goes wrong at about its 150th time, with arguments of unchanging shapes.
HIDDEN_FAULTS = {
    "an index": ("return self.body(self.table(ids))", "ids[3] = 50", "index-out-of-range"),
    "an attribute": ("return self.body(x[:, : self.width])", "net.width = 7", "shape-mismatch"),
    "a setting": ("return self.body(x[:, : self.config['width']])", "net.config['width'] = 7", "shape-mismatch"),
    "a global": ("return self.body(x[:, :WIDTH])", "WIDTH = 7", "shape-mismatch"),
    "a counter": ("self.width += 1; return self.body(x if self.width < 150 else x[:, 1:])", "pass", "shape-mismatch"),
    "a counting buffer": (
        "self.calls += 1; return self.body(x + self.table(self.calls // 3))",
        "pass",
        "index-out-of-range",
    ),
    "a cache": (
        "self.cache.append(x); return self.body(x + self.table(ids * 0 + len(self.cache) // 3))",
        "pass",
        "index-out-of-range",
    ),
    "a value": ("return self.body(x if ids.max() < 60 else x[:, 1:])", "ids[3] = 99", "shape-mismatch"),
}


@pytest.mark.parametrize("name", HIDDEN_FAULTS)
def test_a_call_that_depends_on_more_than_its_shapes_is_not_left_out(tmp_path, name):
    body, change, cause = HIDDEN_FAULTS[name]
    source = f"""
        WIDTH = 8
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.table, self.body = nn.Embedding(50, 8), model
                self.width, self.config, self.cache = 8, dict(width=8), []
                self.register_buffer("calls", torch.tensor(0))
            def forward(self, x, ids):
                {body}
        net = Net().cuda()
        for i in range(200):
            ids = torch.randint(50, (32,))
            if i == 150:
                {change}
            net(torch.randn(32, 8).cuda(), ids.cuda()).sum().backward()
    """
    done = long_job(tmp_path, source)
    done.failed(cause)
    replayed(done)  # its pure children still are


# Each is what the width of a module's input is read from, and a change that makes it wrong.
FAR_STATE = {
    "deep in an attribute": ("self.config.model.parts[0]['input'].width", "config.model.parts[0]['input'].width = 7"),
    "a computed name": ("getattr(self, f'part{x.dim()}')[0][0][0]", "net.part2[0][0][0] = 7"),
    "a library's global": ("sizes.width()", "sizes.SETTINGS['input']['width'] = 7"),
    "a library's closure": ("sizes.scaled()", "sizes.rescale(7)"),
    "a weight's attribute": ("getattr(self.body[0].weight, 'width', 8)", "model[0].weight.width = 7"),
    "an array": ("int(self.sizes[1])", "net.sizes[1] = 7"),
    "a hook in a private dict": ("8", "model[3]._forward_pre_hooks[-1] = lambda _, args: args[0][:, 1:]"),
}
LIBRARY = """
SETTINGS = {"input": {"width": 8}}
def width():
    return SETTINGS["input"]["width"]
def _make(scale):
    def rescale(new):
        nonlocal scale
        scale = new
    return (lambda: scale), rescale
scaled, rescale = _make(8)
"""


WITHOUT_C = "import ctypes; ctypes.PyDLL = lambda path, load=ctypes.PyDLL: load(path and path + '.absent')"


@pytest.mark.parametrize(("name", "setup"), [*((name, "") for name in FAR_STATE), ("a library's global", WITHOUT_C)])
def test_a_change_is_seen_wherever_the_call_reads_it(tmp_path, name, setup):
    width, change = FAR_STATE[name]
    write(tmp_path / "site-packages" / "sizes.py", LIBRARY, preamble="")
    source = f"""
        {setup}
        import sys, numpy
        from types import SimpleNamespace as Options
        sys.path.append("site-packages")
        import sizes
        config = Options(model=Options(parts=[dict(input=Options(width=8))]))
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.body, self.config, self.sizes = model, config, numpy.array([8, 8])
                self.part2 = [[[8]]]
            def forward(self, x):
                print(end='.')
                return self.body(x[:, : {width}])
        net = Net()
        for i in range(61):
            if i == 60:
                {change}
            out = net(torch.randn(32, 8).cuda())
            out.sum().backward()
    """
    done = long_job(tmp_path, source)
    done.failed("shape-mismatch")
    assert len(replayed(done).printed[0]) < 10  # so it was replayed whole


def test_a_call_whose_state_cannot_be_read_runs_its_own_code(tmp_path):
    source = """
        import itertools
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.body, self.calls = model, itertools.count()
            def forward(self, x):
                return self.body(x if next(self.calls) < 70 else x[:, 1:])
        net = Net()
        for _ in range(80):
            net(torch.randn(32, 8).cuda()).sum().backward()
    """
    done = long_job(tmp_path, source)
    done.failed("shape-mismatch")
    replayed(done)


def test_results_behave_and_gradients_exist(tmp_path):
    source = """
        scaler, seen = torch.amp.GradScaler(), set()
        average = torch.optim.swa_utils.AveragedModel(model)
        for i in range(100):
            x = torch.randn(32, 8).cuda().requires_grad_()
            with torch.autocast("cuda"):
                out = model(x)
            out *= 2
            scaler.scale(out.float().mean()).backward()
            if i % 4 == 3:
                scaler.unscale_(optimizer)
                norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                has_gradients = all(each.grad.shape == each.shape for each in (x, *model.parameters()))
                seen.add((out.dtype, out.is_leaf, has_gradients, bool(norm.isfinite())))
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
                average.update_parameters(model)
        print(*seen, int(average.n_averaged))
    """
    done = replayed(long_job(tmp_path, source).passed())
    assert done.printed == ["(torch.float16, False, True, True) 25"]
    assert done.report["coverage"]["optimizer_steps"] == 25


def test_a_replayed_graph_is_freed_by_its_backward_pass(tmp_path):
    source = "for i in range(200):\n    loss = step()\n    if i == 150:\n        loss.backward()"
    done = long_job(tmp_path, source)
    done.failed("backward-twice", at="loss.backward()")
    replayed(done)


def test_kept_results_cost_what_their_graphs_would(tmp_path):
    source = """
        x, kept = torch.ones(20_000, 8).cuda(), []
        for i in range(1000):
            step()
            if i > 100:
                kept.append(model(x).mean())
    """
    long_job(tmp_path, source, "--gpu", "4GiB").failed("memory-growth", at="kept.append")


def test_a_known_call_is_rehearsed_again_when_less_memory_is_free(tmp_path):
    source = """
        x, y = torch.ones(500_000, 8), torch.zeros(500_000, dtype=torch.long)
        for i in range(200):
            if i == 150:
                table = torch.empty(2_500_000_000, dtype=torch.uint8, device="cuda")
            step(x, y)
    """
    done = long_job(tmp_path, source, "--gpu", "4GiB")
    done.failed("oom-capacity")
    replayed(done)


def test_the_first_step_of_an_optimizer_comes_after_long_accumulation(tmp_path):
    source = """
        wide = nn.Sequential(*(nn.Linear(8192, 8192, device="cuda") for _ in range(4)))
        optimizer = torch.optim.AdamW(wide.parameters())
        for i in range(200):
            wide(torch.empty(4, 8192, device="cuda")).mean().backward()
            if i % 64 == 63:
                optimizer.step()
    """
    long_job(tmp_path, source, "--gpu", "4GiB").failed("oom-capacity", at="optimizer.step()")


def test_hooks_see_every_call_and_every_gradient(tmp_path):
    source = """
        calls, gradients = [], []
        model[2].register_forward_hook(lambda *call: calls.append(call[-1].shape))
        model[0].weight.register_hook(lambda gradient: gradients.append(gradient.shape))
        for _ in range(100):
            step()
        print(len(calls), len(gradients))
    """
    assert long_job(tmp_path, source).passed().printed == ["100 100"]


# Each asks, late in the job, for what a plain backward pass never needs: a path from the loss to the weights.
WAYS_TO_THE_WEIGHTS = {
    "grad": ("print(len(torch.autograd.grad(loss, weights)), weights[0].grad)", "6 None"),
    "inputs": (
        "loss.backward(inputs=weights[:1]); print([each.grad is None for each in weights[:2]])",
        "[False, True]",
    ),
    "a hook": ("weights[0].register_hook(lambda gradient: print(*gradient.shape)); loss.backward()", "256 8"),
    "a hook after accumulating": (
        "weights[0].register_post_accumulate_grad_hook(lambda each: print(*each.grad.shape)); loss.backward()",
        "256 8",
    ),
    "a hook in a private dict": (
        "weights[0]._backward_hooks = OrderedDict(a=lambda gradient: print(*gradient.shape)); loss.backward()",
        "256 8",
    ),
    "an accumulator's hook": (
        "node = torch.autograd.graph.get_gradient_edge(weights[0]).node; "
        "node.register_hook(lambda *_: print(*weights[0].grad.shape)); loss.backward()",
        "256 8",
    ),
    "a penalty": (
        "(loss + weights[0].sum()).backward(); print(all(each.grad is not None for each in weights))",
        "True",
    ),
    "a second graph": (
        "for _ in range(2): torch.autograd.grad(loss, weights, create_graph=True)[0].sum().backward(); "
        "size = weights[0].grad.shape; loss = model(torch.randn(32, 8).cuda()).mean()\n        print(*size)",
        "256 8",
    ),
}


@pytest.mark.parametrize("name", WAYS_TO_THE_WEIGHTS)
def test_a_replayed_call_leads_to_its_weights(tmp_path, name):
    statement, printed = WAYS_TO_THE_WEIGHTS[name]
    source = f"""
        from collections import OrderedDict
        for _ in range(100):
            step()
        optimizer.zero_grad()
        weights, loss = list(model.parameters()), model(torch.randn(32, 8).cuda()).mean()
        assert "Replayed" in loss.grad_fn.next_functions[0][0].name()
        {statement}
    """
    assert replayed(long_job(tmp_path, source).passed()).printed == [printed]


def test_asking_for_the_weights_gradients_frees_a_replayed_graph(tmp_path):
    source = """
        for _ in range(100):
            step()
        out = model(torch.randn(32, 8).cuda())
        torch.autograd.grad(out.sum(), list(model.parameters()))
        out.sum().backward()
    """
    done = long_job(tmp_path, source)
    done.failed("backward-twice")
    replayed(done)


def test_a_small_model_that_is_computed_beside_a_replayed_one_is_still_checked_for_nan(tmp_path):
    source = """
        scale = torch.ones(4, device="cuda", requires_grad=True)
        for i in range(200):
            with torch.no_grad():
                model(torch.randn(32, 8).cuda())
            (scale * (150 - i)).sqrt().sum().backward()
    """
    done = long_job(tmp_path, source)
    done.warned("non-finite", at="sqrt")
    replayed(done)


def test_lengths_that_never_repeat_are_replayed_with_their_true_shapes(tmp_path):
    source = """
        import random
        random.seed(0)
        layer = nn.TransformerEncoderLayer(64, 4, batch_first=True).cuda()
        for length in random.sample(range(20, 400), 200):
            out = layer(torch.empty(4, length, 64, device="cuda"))
            assert out.shape == (4, length, 64)
            out.mean().backward()
    """
    replayed(long_job(tmp_path, source).passed(), 100)


def test_two_models_with_an_optimizer_each(tmp_path):
    source = """
        maker = nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 8)).cuda()
        for_maker = torch.optim.Adam(maker.parameters())
        for i in range(100):
            fake = maker(torch.randn(32, 4).cuda())
            step(fake.detach(), torch.zeros(32, dtype=torch.long))
            for_maker.zero_grad()
            model(fake).mean().backward()
            assert maker[0].weight.grad is not None
            for_maker.step()
    """
    assert replayed(long_job(tmp_path, source).passed()).report["coverage"]["optimizer_steps"] == 200


def test_a_producer_thread_ends_with_its_consumer(tmp_path):
    source = """
        import queue, threading
        batches = queue.Queue(2)
        def produce():
            for batch in DataLoader(data(32 * 300), 32):
                batches.put([part.cuda() for part in batch])
            batches.put(None)
        producer = threading.Thread(target=produce)
        producer.start()
        while (batch := batches.get()) is not None:
            step(*batch)
        producer.join()
    """
    assert steps_of(replayed(long_job(tmp_path, source).passed()))["total"] == 300


def test_a_slow_thread_that_ends_replay_in_mid_step_does_not_keep_that_steps_graph(tmp_path):
    source = """
        import sys, threading
        deep = nn.Sequential(*(nn.Tanh() for _ in range(16))).cuda()
        x = torch.empty(2**27, device="cuda", requires_grad=True)  # a graph of 8 GiB
        may_upload, is_allocating = threading.Event(), threading.Event()
        def dawdle(frame, event, function):
            if event == "c_return" and function is torch.empty and torch.cuda.memory_allocated() > 7 << 30:
                is_allocating.set()
                time.sleep(0.5)
        def upload():
            may_upload.wait()
            sys.setprofile(dawdle)
            torch.ones(2**20).cuda()
        threading.Thread(target=upload).start()
        for i in range(110):
            loss = deep(x).sum()
            if i == 100:
                may_upload.set()
                assert is_allocating.wait(60)
            loss.backward()
    """
    replayed(long_job(tmp_path, source).passed())


def test_validations_after_few_steps_are_counted_and_a_teachers_calls_are_not(tmp_path):
    source = """
        import copy
        teacher, training, held_out = copy.deepcopy(model).eval(), DataLoader(data(64), 32), DataLoader(data(64), 32)
        for epoch in range(6):
            for x, y in training:
                with torch.no_grad():
                    teacher(x.cuda())
                step(x, y)
            with torch.no_grad():
                for x, _ in held_out if epoch % 2 else ():
                    model.eval()(x.cuda())
            model.train()
    """
    assert long_job(tmp_path, source).passed().report["coverage"]["evaluations"] == 3


def test_the_episodes_of_a_policy_are_counted_and_its_single_actions_are_not(tmp_path):
    source = """
        import random
        random.seed(0)
        for frame in range(1, 901):
            with torch.no_grad():
                for _ in range(50 if frame % 300 == 0 else random.random() < frame / 600):
                    model(torch.randn(2, 8).cuda())
            step()
    """
    assert long_job(tmp_path, source).passed().report["coverage"]["evaluations"] == 3


def test_the_probe_keeps_no_tensor_until_the_garbage_is_collected(tmp_path):
    source = """
        import gc
        loader, best = DataLoader(data(3200), 32), torch.zeros(()).cuda()
        for epoch in range(4):
            gc.collect()
            gc.set_debug(gc.DEBUG_SAVEALL if epoch else 0)  # the first makes what lasts
            for x, y in loader:
                step(x, y).item()
            scores = model.eval()(x.cuda())
            F.cross_entropy(scores, y.cuda()).item(), (scores.argmax(1) == y.cuda()).sum().item()
            scores.argmax(1).cpu(), scores.tolist(), scores[scores > 0], bool(scores.mean() > best), print(scores[0])
            model.train()
        gc.collect()
        print(sum(isinstance(each, torch.Tensor) and each.is_cuda for each in gc.garbage))
    """
    assert replayed(long_job(tmp_path, source).passed()).printed[-1] == "0"


SECOND_DERIVATIVE = """
    net = nn.Sequential(nn.Linear(2, 256), nn.Tanh(), nn.Linear(256, 1)).cuda()
    for i in range(200):
        x = torch.randn(32, 2, device="cuda", requires_grad=True)
        loss = net(x).sum()
        if {when}:
            (slope,) = torch.autograd.grad(loss, x, create_graph=True)
            loss = loss + torch.autograd.grad(slope[:, 0].sum(), x, create_graph=True)[0].square().sum()
        loss.backward()
"""


@pytest.mark.parametrize("when", ["True", "i >= 100", "i % 16 == 15"])
def test_a_call_that_is_differentiated_twice_is_rehearsed(tmp_path, when):
    long_job(tmp_path, SECOND_DERIVATIVE.format(when=when)).passed()


def test_a_second_derivative_of_a_replayed_call_alone_is_no_pass(tmp_path):
    long_job(tmp_path, SECOND_DERIVATIVE.format(when="i == 100")).inconclusive("the second derivative at train.py")


def test_a_layer_that_was_recorded_with_unknown_ids_still_checks_known_ones(tmp_path):
    source = """
        table = nn.Embedding(3, 8).cuda()
        for i in range(600):
            guesses = model(torch.randn(32, 8).cuda()).argmax(1)
            ids = torch.full((32,), 3 if i == 450 else 2).cuda() if i >= 400 else guesses
            table(ids).sum().backward()
    """
    long_job(tmp_path, source).failed("index-out-of-range")


def test_a_layer_that_is_given_known_and_unknown_ids_in_turn_stops_no_replay(tmp_path):
    source = """
        table = nn.Embedding(3, 8).cuda()
        for i in range(300):
            table(model(table(torch.randint(3, (32,)).cuda())).argmax(1).view(4, 8)).sum().backward()
    """
    assert steps_of(long_job(tmp_path, source).passed())["replayed"] > 250


def test_a_call_is_new_only_if_no_earlier_one_is_as_large_in_every_dimension():
    family = Family()
    calls = [(8, 64), (8, 64), (4, 32), (2, 128), (8, 65), (2, 100), (8, 128), (7, 127)]
    assert [sizes for sizes in calls if family.meet(sizes)] == [(8, 64), (2, 128), (8, 65), (8, 128)]
