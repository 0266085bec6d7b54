"""Faults of the graph, of mixed precision, and nan."""

import pytest
from product import rehearse

MODEL = """
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3)).cuda()
x, y = torch.randn(16, 4).cuda(), torch.randint(3, (16,)).cuda()
"""
TRAINED = MODEL + "optimizer = torch.optim.SGD(model.parameters(), lr=0.1)\n"


def test_a_residual_added_in_place_is_found_among_other_in_place_operators(tmp_path):
    source = """
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.one, self.two = nn.Linear(8, 8), nn.Linear(8, 8)

            def forward(self, x):
                out = torch.sigmoid(self.one(x))
                out += x
                return F.relu(self.two(out), inplace=True)

        Block().cuda()(torch.randn(4, 8).cuda()).sum().backward()
    """
    rehearse(tmp_path, source).failed(
        "inplace-autograd", at="backward()", origin="out += x", says=["result of `sigmoid`"], fix=["out = out + x"]
    )


def test_a_step_between_two_backward_passes_names_the_weight(tmp_path):
    source = f"""{TRAINED}
first, second = model(x).sum(), model(x).square().sum()
first.backward()
optimizer.step()
second.backward()
"""
    rehearse(tmp_path, source).failed("inplace-autograd", origin="optimizer.step()", says=["`model.2.weight`"])


def test_state_that_a_module_carries_between_steps(tmp_path):
    source = """
        class Tagger(nn.Module):
            def __init__(self):
                super().__init__()
                self.cell, self.memory = nn.GRUCell(4, 8), None

            def forward(self, x):
                self.memory = self.cell(x, self.memory)
                return self.memory.square()

        model = Tagger().cuda()
        for step in range(3):
            model(torch.randn(2, 4).cuda()).sum().backward()
    """
    rehearse(tmp_path, source).failed(
        "backward-twice", origin="self.memory = self.cell", fix=["self.memory = self.memory.detach()"]
    )


def test_a_target_computed_once_with_its_graph(tmp_path):
    source = f"""{MODEL}
target = model(x).softmax(1)
student = nn.Linear(4, 3).cuda()
for step in range(3):
    F.mse_loss(student(x), target).backward()
"""
    rehearse(tmp_path, source).failed("backward-twice", origin="target = ", says=["before the loop"], fix=["no_grad"])


@pytest.mark.slow
def test_two_losses_that_share_a_graph(tmp_path):
    source = f"""{MODEL}
scores = model(x)
F.cross_entropy(scores, y).backward()
scores.square().mean().backward()
"""
    rehearse(tmp_path, source).failed(
        "backward-twice", origin="scores = model", says=["train.py:11 has freed", "`scores`"]
    )


def test_a_loss_of_predictions_has_no_graph(tmp_path):
    source = f"""{MODEL}
scores = model(x)
guesses = scores.argmax(1)
loss = F.mse_loss(guesses.float(), y.float())
loss.backward()
"""
    rehearse(tmp_path, source).failed("no-grad-path", at="loss.backward()", origin="guesses = ", says=["`argmax`"])


def test_a_model_that_is_frozen_whole(tmp_path):
    source = f"""{MODEL}
for weight in model.parameters():
    weight.requires_grad = False
F.cross_entropy(model(x), y).backward()
"""
    rehearse(tmp_path, source).failed("no-grad-path", origin="requires_grad = False", says=["every weight is frozen"])


@pytest.mark.slow
def test_autograd_left_off_after_evaluation(tmp_path):
    source = f"""{MODEL}
for epoch in range(2):
    F.cross_entropy(model(x), y).backward()
    torch.set_grad_enabled(False)
    model(x)
"""
    rehearse(tmp_path, source).failed("no-grad-path", origin="set_grad_enabled", says=["autograd is off"])


def test_float16_weights_under_a_scaler(tmp_path):
    source = f"""{TRAINED}
model.half()
scaler = torch.amp.GradScaler(init_scale=2.0)
with torch.autocast("cuda", dtype=torch.float16):
    loss = F.cross_entropy(model(x), y)
scaler.scale(loss).backward()
scaler.step(optimizer)
"""
    rehearse(tmp_path, source).failed("amp-misuse", at="scaler.step", origin="model.half()", fix=["float32"])


@pytest.mark.slow
def test_bce_under_autocast(tmp_path):
    source = f"""{MODEL}
criterion = nn.BCELoss()
with torch.autocast("cuda"):
    criterion(model(x).sigmoid(), torch.ones(16, 3).cuda())
"""
    rehearse(tmp_path, source).failed("amp-misuse", origin="nn.BCELoss()", fix=["BCEWithLogitsLoss"])


def test_a_custom_function_under_autocast(tmp_path):
    source = """
        class Product(torch.autograd.Function):
            @staticmethod
            def forward(ctx, a, b):
                ctx.save_for_backward(a, b)
                return a.mm(b)

            @staticmethod
            def backward(ctx, gradient):
                a, b = ctx.saved_tensors
                return gradient.mm(b.t()), a.t().mm(gradient)

        weight = torch.randn(4, 4, device="cuda", requires_grad=True)
        with torch.autocast("cuda"):
            loss = Product.apply(weight, weight).sum()
        loss.backward()
    """
    rehearse(tmp_path, source).failed("dtype-mismatch", at="gradient.mm", fix=["custom_fwd"])


def test_a_nan_gradient_is_traced_to_its_forward_line(tmp_path):
    source = f"""{TRAINED}
for step in range(3):
    scores = model(x)
    squares = (scores[:, None] - scores[None]).square().sum(2)
    distances = squares.sqrt()
    distances.mean().backward()
    optimizer.step()
"""
    rehearse(tmp_path, source).warned(
        "non-finite", at="squares = ", origin="squares.sqrt()", says=["gradient of `sqrt`", "after step 1"]
    )


def test_a_job_that_checks_its_loss_fails_of_the_missing_value_in_its_data(tmp_path):
    source = f"""{MODEL}
table = torch.tensor([[1.0, 2.0, float("nan"), 4.0]] * 16)
loss = F.cross_entropy(model(table.cuda()), y)
if not loss < 100:
    raise RuntimeError("bad batch")
"""
    rehearse(tmp_path, source).failed("non-finite", at="raise", origin="table = ", says=["the data holds nan"])


def test_divergence_is_put_down_to_the_learning_rate(tmp_path):
    source = """
        weight = torch.ones(4, device="cuda", requires_grad=True)
        x = torch.full((8, 4), 100.0).cuda()
        for step in range(30):
            loss = (x @ weight).square().mean()
            loss.backward()
            with torch.no_grad():
                weight -= weight.grad
                weight.grad = None
    """
    rehearse(tmp_path, source).warned("non-finite", at="loss = ", says=["losses before"], fix=["learning rate"])


def test_infinities_that_are_meant_cause_nothing(tmp_path):
    source = f"""{TRAINED}
forbidden = nn.Parameter(torch.tensor([0.0, 0.0, 0.0, -torch.inf], device="cuda"))
optimizer.add_param_group({{"params": [forbidden]}})
scaler = torch.amp.GradScaler(init_scale=2.0**24)
gaps = torch.tensor([1.0, torch.nan] * 8).cuda()
for step in range(14):
    optimizer.zero_grad()
    with torch.autocast("cuda"):
        scores = F.pad(model(x), (0, 1)) + forbidden
        loss = F.cross_entropy(scores, y) + F.mse_loss(scores[:, 0][~gaps.isnan()], gaps[~gaps.isnan()])
    scaler.scale(loss * torch.nan if step == 12 else loss).backward()
    scaler.step(optimizer)
    scaler.update()
assert scaler.get_scale() < 2.0**24
"""
    rehearse(tmp_path, source).passed()
