"""Writes seeded training programs: counters, milestones, schedules, kept tensors, early exits, and a fault or none.

A program's argument is the time to sleep in all, spread over its steps. It changes nothing but the need to jump.
"""

import random
import textwrap
from typing import NamedTuple

SETUP = """\
import collections, sys, time, types
torch.empty(400_000_000).cuda()  # it counts as seconds of work, so replay begins at once
STEPS, PER_EPOCH = {steps}, {per_epoch}
pause = float(sys.argv[1]) / STEPS
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 64)
        self.body = nn.Sequential(nn.Linear(64, 4096), nn.BatchNorm1d(4096), nn.ReLU(), nn.Linear(4096, 64))
        self.head = nn.Linear(64, 10)
        self.width = 64
    def forward(self, x, ids):
        return self.head(self.body(x[:, : self.width] + self.table(ids)))
model = Net().cuda()
optimizer = torch.optim.{optimizer}(model.parameters(), 0.001)
scheduler = torch.optim.lr_scheduler.{scheduler}
scaler = torch.amp.GradScaler(enabled={uses_amp})
average = torch.optim.swa_utils.AveragedModel(model)
settings = types.SimpleNamespace(batch=256, validations=0, updates=0)
history, kept, ring = [], [], collections.deque(maxlen=20)
def batch_of(size):
    x = torch.empty(size, 64, device="cuda").normal_()
    return x, torch.randint(50, (size,)).cuda(), torch.randint(10, (size,)).cuda()
def validate():
    model.eval()
    with torch.no_grad():
        for _ in range(2):
            x, ids, y = batch_of(128)
            score = (model(x, ids).argmax(1) == y).float().mean().item()
    model.train()
    settings.validations += 1
    return score
"""
BODY = """\
time.sleep(pause)
x, ids, y = batch_of(settings.batch)
{before}
with torch.autocast("cuda", enabled={uses_amp}):
    logits = model(x, ids)
    loss = F.cross_entropy(logits, y)
scaler.scale(loss).backward()
if (step + 1) % {accumulation} == 0:
    {clipping}
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    scheduler.step()
    settings.updates += 1
history.append(loss.item())
if step % {validation_period} == {validation_period} - 1:
    validate()
{after}
"""
# Each with what leaves it.
LOOPS = {
    "for step in range(STEPS):\n{body}": "break",
    "step = 0\nwhile step < STEPS:\n{body}\n    step += 1": "break",
    "step = -1\nwhile True:\n    step += 1\n    if step >= STEPS:\n        break\n{body}": "break",
    "def fit():\n  for epoch in range(STEPS // PER_EPOCH):\n   for i in range(PER_EPOCH):\n"
    "    step = epoch * PER_EPOCH + i\n{body}\nfit()": "return",
    "def fit(loader, step=-1):\n  for epoch in range(STEPS // PER_EPOCH):\n   for _ in loader:\n"
    "    step += 1\n{body}\nfit(DataLoader(range(PER_EPOCH)))": "return",
    "class Trainer:\n def __init__(self):\n  self.state = dict(step=0)\n def fit(self):\n"
    "  while self.state['step'] < STEPS:\n    step = self.state['step']\n{body}\n"
    "    self.state['step'] += 1\nTrainer().fit()": "return",
}
TRIGGERS = [
    "step == {at}",
    "step >= {at}",
    "{at} <= step < {at} + 3",
    "step and step % {at} == 0",
    "step in {{{at}: 1, 10**7: 2}}",
    "step in ({at}, 10**7)",
    "step // PER_EPOCH == {at} // PER_EPOCH",
    "PHASES[step // PER_EPOCH]",
    "step / STEPS > {at} / STEPS and step / STEPS < {at} / STEPS + 0.01",
    "step % 7 == 0 and step % {at} < 7 and step > 7",
    "len(history) == {at}",
    "settings.updates == {at} // {accumulation}",
    "settings.validations == max({at} // {validation_period}, 1)",
]
# Each comes before the model's call, or after the step.
FAULTS = [
    ("before", "y[3] = 10"),
    ("before", "ids[3] = 50"),
    ("before", "x = x.cpu()"),
    ("before", "x = x.double()"),
    ("before", "x, ids, y = batch_of(1)"),
    ("before", "x, ids, y = batch_of(300_000)"),
    ("before", "model.width = 32"),
    ("before", "model.body[3] = nn.Linear(4000, 64).cuda()"),
    ("before", "model.head.cpu()"),
    ("before", "model.requires_grad_(False)"),
    ("before", "kept.append(torch.empty(500_000_000, device='cuda')); x, ids, y = batch_of(50_000)"),
    ("after", "logits.detach().numpy()"),
    ("after", "loss.backward()"),
    ("after", "(logits[:, None, None] - logits[None, :, None] - logits[None, None]).repeat(9, 1, 1, 1)"),
    ("after", "print(vars(settings)['rate'])"),
]
LEAKS = ["kept.append(torch.empty(4_000_000, device='cuda'))", "kept.append(model(*batch_of(1024)[:2]).mean())"]
HARMLESS = [
    ("before", "x, ids, y = batch_of(2000)"),
    ("before", "x, ids, y = batch_of(7)"),
    ("before", "settings.batch = 512"),
    ("before", "model.table.requires_grad_(False)"),
    ("before", "model.body[2] = nn.GELU()"),
    ("after", "ring.append(logits.detach())"),
    ("after", "average.update_parameters(model)"),
    ("after", "logits.detach().cpu().numpy()"),
]


class Program(NamedTuple):
    source: str
    is_slow: bool


def program(seed):
    choose = random.Random(seed)
    per_epoch = choose.choice([20, 30, 50])
    steps = per_epoch * choose.randint(600 // per_epoch, 1000 // per_epoch)
    loop, leave = choose.choice(list(LOOPS.items()))
    values = dict(
        steps=steps,
        per_epoch=per_epoch,
        optimizer=choose.choice(["SGD", "AdamW"]),
        scheduler=choose.choice(["StepLR(optimizer, 100)", "CosineAnnealingLR(optimizer, STEPS)"]),
        uses_amp=choose.random() < 0.3,
        accumulation=choose.choice([1, 1, 2, 4]),
        validation_period=choose.choice([50, 100, 250]),
        clipping=choose.choice(["pass", "scaler.unscale_(optimizer); nn.utils.clip_grad_norm_(model.parameters(), 1)"]),
    )
    events = choose.sample(HARMLESS, choose.randint(0, 2))
    events += [("after", leave)] * (choose.random() < 0.15)
    kind = choose.choice(["none", "none", "fault", "fault", "fault", "leak", "at the end"])
    events += [choose.choice(FAULTS)] * (kind == "fault")
    lines, phase = {"before": [], "after": []}, choose.randrange(2, steps // per_epoch)
    for where, action in events:
        test = choose.choice(TRIGGERS).format(at=choose.randrange(steps // 5, steps - 10), **values)
        lines[where].append(f"if {test}:\n    {action}")
    if kind == "leak":
        lines["after"].append(f"if step % {choose.choice([1, 2, 10])} == 0:\n    {choose.choice(LEAKS)}")
    if choose.random() < 0.3:
        lines["after"].append("if step % 200 == 0:\n    torch.save(model.state_dict(), 'last.pt')")
    body = BODY.format(before="\n".join(lines["before"]), after="\n".join(lines["after"]), **values)
    phases = f"PHASES = [epoch == {phase} for epoch in range(STEPS // PER_EPOCH)]\n"
    end = "model(*batch_of(8)[:2]).numpy()" if kind == "at the end" else "validate()"
    source = SETUP.format(**values) + phases + loop.format(body=textwrap.indent(body, "    ")) + f"\n{end}\n"
    return Program(source, is_slow=choose.random() < 0.5)
