"""Writes seeded loops that are too long to replay, and whose counters are stepped by one another or by chance.

Plain Python runs the counting alone, which says how far the last counter comes. The program then gets a limit
which that counter just passes, or just keeps to.
"""

import random
import textwrap
from typing import NamedTuple

SETUP = """\
import collections, random, numpy as np
class State: pass
class Tally:
    @property
    def count(self): return self.added
    def __init__(self): self.added = 0
    def add(self): self.added += 1
state, counts, dice = State(), {}, random.Random(0)
"""
LOOPS = [
    "for i in range({steps}):\n{body}",
    "i = 0\nwhile i < {steps}:\n{body}\n    i += 1",
    "i = 0\nfor epoch in range({steps} // 10):\n  for _ in range(10):\n{body}\n    i += 1",
]
# Each opens a branch, as a rule by the counter `{n}`. `{own}` is a number of its own.
GATES = [
    "if {n} % {period} == {rest}:",
    "if not ({n} + 1) % {period}:",
    "if {n} % {period} != 0:",
    "if {n} % {period} < 2:",
    "if {n} >= {at}:",
    "if {n} < {at}:",
    "if {n} > {at} and {n} % {period} == 0:",
    "if {n} % ({period} if {n} < {at} else 2 * {period}) == 0:",
    "if {n} >= {own}:\n    {own} += {period}",
    "if {n} - {own} >= {period}:\n    {own} = {n}",
    "if {n} // {period} != {own}:\n    {own} = {n} // {period}",
    "{own} += 1\nif {own} == {period}:\n    {own} = 0",
    "{own} -= 1\nif {own} <= 0:\n    {own} = {period}",
    "{own} -= 1\nif {own} <= 0:\n    {own} = dice.randint({period}, 2 * {period})",
    "if dice.random() < 1 / {period}:",
]
# Each makes a counter, reads it, and steps it.
COUNTERS = [
    *((f"{each} = 0", each, f"{each} += 1") for each in ("{0}", "state.{0}", "counts['{0}']", "State.{0}")),
    ("{0} = 0", "({0} // 512)", "{0} += 512"),
    ("{0} = 0.0", "int({0} * 4)", "{0} += 0.25"),
    ("{0} = []", "len({0})", "{0}.append(None)"),
    ("{0} = set()", "len({0})", "{0}.add(len({0}))"),
    ("{0} = ''", "len({0})", "{0} += '.'"),
    ("{0} = np.int64(0)", "int({0})", "{0} += 1"),
    ("{0} = np.zeros(2, int)", "int({0}[1])", "{0}[1] += 1"),
    ("{0} = np.zeros(2)", "int({0}[1])", "{0}[1] += 1"),
    ("{0} = collections.Counter()", "{0}['all']", "{0}['all'] += 1"),
    ("{0} = dict.fromkeys(range(500), 0)", "{0}[300]", "{0}[300] += 1"),
    ("{0} = [0] * 500", "{0}[300]", "{0}[300] += 1"),
    ("{0} = Tally()", "{0}.count", "{0}.add()"),
]
# Each is set up with the highest count that it takes.
LIMITS = [
    ("scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps={most})", "scheduler.step()"),
    ("table = nn.Embedding({most} + 1, 1).cuda()", "table(torch.tensor([{n}]).cuda())"),
    ("rates = [0.1] * ({most} + 1)", "optimizer.param_groups[0]['lr'] = rates[{n}]"),
    ("", "assert {n} <= {most}"),
    ("", "if {n} == {most} + 1: step(batch[0][:1], batch[1][:1])"),
    ("", "torch.distributions.Normal(0.0, 1 - {n} / ({most} + 0.5))"),
]
NAMES = "updates", "stage", "rounds"


class Program(NamedTuple):
    source: str
    is_sound: bool


def program(seed):
    choose = random.Random(seed)
    steps, loop = choose.randrange(200_000, 400_000, 10), choose.choice(LOOPS)
    setup, counter, reach, lines = SETUP, "i", steps, []
    for name in NAMES[: choose.choice([1, 1, 2, 2, 3])]:
        own, (made, read, stepped) = f"{name}_mark", (each.format(name) for each in choose.choice(COUNTERS))
        period = choose.choice([each for each in (2, 3, 4, 8, 32, 100, 1000, 2500, 20_000) if 8 * each <= reach])
        at, rest = choose.randrange(reach // 4, 3 * reach // 4), choose.randrange(period)
        gate = choose.choice(GATES).format(n=counter, own=own, period=period, rest=rest, at=at)
        lines.append(textwrap.indent(f"{gate}\n    {stepped}", "    " * len(lines)))
        setup, counter = f"{setup}{own} = 0\n{made}\n", read
        exec(setup + _in_loop(loop, steps, lines), counted := {})
        if (reach := eval(counter, counted)) < 32:
            break
    is_sound, (limit, use) = choose.random() < 0.3, choose.choice(LIMITS)
    if "dice" in "".join(lines):  # a rehearsal may hand it other numbers
        reach = 4 * reach + 20 if is_sound else reach // 2 + 1
    values = dict(n=counter, most=reach - (not is_sound))
    is_at_each_move = "scheduler" in use or choose.random() < 0.7
    lines.append(("    " * len(lines) if is_at_each_move else "") + use.format(**values))
    pause = f"time.sleep(1.2 * (i == {choose.randrange(60, 160)}))"  # the loop is watched from there on
    body = [choose.choice(["step(*batch)", "step(*batch)", "step()"]), pause, *lines]
    setup += f"{limit.format(**values)}\nbatch = data(32).tensors\n"
    return Program(setup + _in_loop(loop, steps, body), is_sound)


def _in_loop(loop, steps, lines):
    return loop.format(steps=steps, body=textwrap.indent("\n".join(lines), "    ")) + "\n"
