"""Rewritten code means what the original does."""

import textwrap

from hypothesis import given, settings
from hypothesis import strategies as st
from tracked_code import new_milestones

from cudamedic._job.fast_forward.jump.picks import Picks
from cudamedic._job.probe.loops.hook_calls import HOOKS
from cudamedic._job.probe.loops.hooks import Hooks
from cudamedic._job.probe.loops.rewrite import compile_rewritten, follow_loops
from cudamedic._job.probe.work_meter import Meter

CONDITIONS = st.sampled_from(
    [
        "n % 3",
        "n % 2 == 1",
        "not n % 4",
        "n % 5 != 0 and i",
        "i == 1",
        "i + 1 in (1, 3)",
        "'%d' % n == '4'",
        "(k := n) > 3",
        "0 < n < 9 // n",
        "log.append(k) == log.append(i == 1)",
        "f'{n:02d}{{{i!r}' in ('04{1', '06{0')",
    ]
)
LOOPS = st.sampled_from(
    [
        "for i in range(3)",
        "for i, k in enumerate('ab', start=1)",
        "for i in numbers()",
        "for i in shared",
        "while n < 30",
    ]
)
SIMPLE = st.sampled_from(
    [
        "log.append(f'{n:3}{{{i!r}{k:{n}}')",
        "log[-1:] += [k]",
        "log.append(f'{n:3}{{{i!r}')",
        "log.append((n, i, k))",
        "n += 2",
        "log.append(1 // (n % 7))",
        "log.append((len(log), 'abc'[n % 3], 'abc'[:i]))",
    ]
)


def block(header, body):
    return f"{header}:\n{textwrap.indent(body, '    ')}"


def compound(inner):
    body = st.lists(inner, min_size=1, max_size=3).map("\n".join)
    leave = st.builds("if {}: {}".format, CONDITIONS, st.sampled_from(["break", "continue", "pass"]))
    otherwise = st.one_of(st.just(""), body.map(lambda text: "\n" + block("else", text)))
    loop = st.builds(lambda h, a, b, c: block(h, f"n += 1\n{a}\n{b}") + c, LOOPS, leave, body, otherwise)
    return st.one_of(loop, st.builds(lambda test, text: block(f"if {test}", text), CONDITIONS, body))


def outcome(code, is_tracking=False):
    hooks = Hooks(Meter(), swallowed=None)
    hooks.tracker, hooks.picks = (new_milestones(), Picks(hooks)) if is_tracking else (None, None)
    scope = {HOOKS: hooks, "log": [], "n": 0, "i": 0, "k": 0, "numbers": lambda: (j for j in (2, 0, 1))}
    scope["shared"] = (j for j in range(9))
    try:
        exec(code, scope)
    except ZeroDivisionError as error:
        scope["log"].append(error.__traceback__.tb_next.tb_lineno)
    return scope["log"], scope["n"], scope["i"], scope["k"], list(scope["shared"]), sorted(scope)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(compound(st.recursive(SIMPLE, compound, max_leaves=6)))
def test_any_nest_of_loops_and_conditions_keeps_its_meaning_and_lines(source):
    rewritten = compile_rewritten(source.encode(), "job.py")
    assert outcome(rewritten) == outcome(rewritten, is_tracking=True) == outcome(compile(source, "job.py", "exec"))


def test_a_library_that_is_the_users_checkout_keeps_all_its_hooks(tmp_path):
    source = "class Trainer:\n    def fit(self):\n        for i in range(9):\n            rows[randint(0, i)]\n"
    (file := tmp_path / "trainer.py").write_text(source)
    exec(compile_rewritten(source, str(file)), scope := {})
    code = (fit := scope["Trainer"].fit).__code__
    assert (follow_loops(fit), fit.__code__) == ([(str(file), 3)], code)
