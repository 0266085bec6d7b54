"""What a jump leaves short, or a made-up answer decides, is followed to the line that fails, and no further."""

import textwrap

import pytest

from cudamedic._core.facts.context import RunningExpression
from cudamedic._core.facts.progress import KeptTrue
from cudamedic._core.source import syntax
from cudamedic._core.source.taint import reaches


def is_reached(folder, source, kind, **known):
    """From the lines that are marked `# source` to the one that is marked `# fails`."""
    file, lines = folder / "train.py", textwrap.dedent(source).splitlines()
    file.write_text("\n".join(lines))
    sources, stack = (
        [syntax.place(str(file), number) for number, line in enumerate(lines, 1) if mark in line]
        for mark in ("# source", "# fails")
    )
    return reaches(stack, **{kind: sources}, **known)


LOOP = """
    def train():
        losses, total, seen, table = [], 0, dict(), np.zeros(9)
        for i in range(1000):  # source
            x = load(i)
            losses.append(x)
            total += x
            seen[i] = x
            table[i] = x
            at = (at + len(x)) % 9
            other += len(x)
            count += 1
            if i % 7 == 0:
                last = x
        {}  # fails
"""


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("plot(range(1000), losses)", True),
        ("assert len(losses) == 1000", True),
        ("1 / total", True),
        ("seen[500]", True),
        ("print(last)", True),
        ("losses[500] = 0", True),
        ("1 / table[5]", True),
        ("table[500] = 0", False),
        ("table[at] = 0", False),
        ("table[other] = 0", True),
        ("seen[i] = copy(model)", True),
        ("int(x)", False),
        ("int(i)", False),
        ("1 / count", False),
        ("losses = int('ten')", False),
    ],
)
def test_a_loop_that_jumped_leaves_short_only_what_it_gathers(tmp_path, line, expected):
    assert is_reached(tmp_path, LOOP.format(line), "jumped", kept_true=KeptTrue(("at",), ("table",))) == expected


@pytest.mark.parametrize(
    ("before", "inside", "expected"),
    [
        ("early = Schedule(len(data))", "if i == 7: data = more()", False),
        ("early = Schedule(lambda: len(data))", "if i == 7: data = more()", True),
        ("early = (len(data) for _ in count())", "if i == 7: data = more()", True),
        ("early = data", "data.append(i)", True),
        ("early = data", "data += [i]", True),
        ("for _ in range(2):\n    early = len(data)\n    if False:", "if i == 7: data = more()", True),
    ],
)
@pytest.mark.parametrize("scope", ["if True:", "def main():"])
def test_an_assignment_does_not_reach_what_was_made_before_it(tmp_path, scope, before, inside, expected):
    loop = textwrap.indent(f"for i in range(99):  # source\n    {inside}", " " * 8 * before.startswith("for"))
    body = f"data = []\n{before}\n{loop}\nuse(early)  # fails"
    assert is_reached(tmp_path, f"{scope}\n{textwrap.indent(body, '    ')}", "jumped") == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("answer = post(url)  # source\nname = answer.json()['name']  # fails", True),
        ("with urlopen(url) as answer:  # source\n    text = answer.read()\nint(text)  # fails", True),
        ("def ask():\n    return post(url)  # source\nif not ask().text:\n    raise ValueError  # fails", True),
        ("def use(text):\n    int(text)  # fails\nuse(post(url).text)  # source", True),
        ("answer = post(url)  # source\nint(url)  # fails", False),
        ("def ask():\n    text = post(url)  # source\ndef use(text):\n    int(text)  # fails", False),
    ],
)
def test_a_made_up_answer_reaches_only_what_uses_it(tmp_path, source, expected):
    assert is_reached(tmp_path, source, "made_up") == expected


@pytest.mark.parametrize(("call", "expected"), [("copy(model)", False), ("copy(total)", True)])
def test_only_the_call_that_fails_counts(tmp_path, call, expected):
    source = LOOP.format(f"seen[i] = {call}")
    line = len(source.splitlines())
    failing = RunningExpression(str(tmp_path / "train.py"), line, (line, 14), (line, 14 + len(call)))
    assert is_reached(tmp_path, source, "jumped", failing=failing) == expected
