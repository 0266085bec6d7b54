"""Imports run the way that docs/design.md says. Those inside functions count; those only for the type checker do not.

import-linter cannot say "only the standard library", nor "only relatively", so this reads the source itself.
"""

import ast
import importlib.util
import sys
from dataclasses import dataclass
from fnmatch import fnmatch

import pytest
from product import ROOT

PACKAGE = ROOT / "src" / "cudamedic"
# Patterns of module names. One that starts with `!` takes its matches out again.
COLLECTORS = "_boot* _cpu* _guard* _inspector* _launcher* _logs* _notebooks* _probe* _selftest* _virtual* _watch*"
JUDGES = "_causes* _diagnosis* _findings _fit* _fix*"
FRONT = "_api* _cli* _reports*"
# Plain data and tables, which lie beside the collector that fills them.
BUT_DATA = "!_inspector.facts !_inspector.survey !_logs.facts !_notebooks !_virtual.cards !_virtual.machine"
# The modules of two collectors that take their facts to the causes.
BUT_REPORTERS = "!_inspector.remarks !_inspector.report !_logs.accounts !_logs.explaining !_logs.merging !_logs.ranking"

# The importers, and what they may not import.
FORBIDDEN = [
    ("_virtual*", f"{COLLECTORS} {JUDGES} {FRONT} _run _facts* !_virtual*"),
    ("_guard*", f"{COLLECTORS} {JUDGES} {FRONT} _run _facts* !_guard*"),
    ("_probe* _cpu* _boot* _selftest*", f"_launcher* _inspector* _logs* _watch* {JUDGES} {FRONT} _run"),
    ("_launcher*", f"_probe* _inspector* _logs* _watch* {JUDGES} {FRONT}"),
    (f"_inspector* _logs* {BUT_REPORTERS}", f"{JUDGES} {FRONT}"),
    ("_facts* _releases*", f"{COLLECTORS} {JUDGES} {FRONT} _run"),
    ("_findings", f"{COLLECTORS} {JUDGES} _api* _cli* _run"),  # a report can print and save itself
    ("_causes*", f"{COLLECTORS} _diagnosis* _fit* _fix.mending _fix.searching {FRONT} {BUT_DATA}"),
    ("_causes* !*patch*", "_fix*"),
    ("_diagnosis*", f"{COLLECTORS} _fit* _fix* {FRONT} {BUT_DATA} !_logs.explaining"),
    ("_reports*", "_api* _boot* _cli* _cpu* _guard* _launcher* _probe* _watch*"),
    ("* !_cli* !__main__", "_cli*"),
]


@dataclass(frozen=True)
class Import:
    importer: str
    name: str  # ours are named from inside the package, as in `_probe.job`
    is_relative: bool

    def __str__(self):
        return f"{self.importer} imports {self.name}"


def statements(node):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            yield child
        elif isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING":
            continue
        elif not isinstance(child, ast.expr):
            yield from statements(child)


def imports_of(module, file):
    package = ".".join(file.relative_to(PACKAGE.parent).parts[:-1])
    for node in statements(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (Import(module, alias.name, False) for alias in node.names)
        elif not node.level:
            yield Import(module, node.module, False)
        else:
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package).partition(".")[2]
            members = (f"{source}.{alias.name}".lstrip(".") for alias in node.names)
            yield from (Import(module, member if member in FILES else source, True) for member in members)


FILES = {
    ".".join(file.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
}
IMPORTS = {module: set(imports_of(module, file)) for module, file in FILES.items()}


def matches(name, patterns):
    hits = [pattern for pattern in patterns.split() if fnmatch(name, pattern.lstrip("!"))]
    return bool(hits) and not any(pattern.startswith("!") for pattern in hits)


def reached_from(patterns):
    """Every import that these modules can lead to, through the packages around them too."""
    waiting, seen = [module for module in FILES if matches(module, patterns)], set()
    while waiting:
        if (module := waiting.pop()) in FILES and module not in seen:
            seen.add(module)
            waiting += [module.rpartition(".")[0], *(each.name for each in IMPORTS[module] if each.is_relative)]
    return [each for module in seen for each in IMPORTS[module]]


def outside_packages(imports):
    found = ((each, each.name.partition(".")[0]) for each in imports if not each.is_relative)
    return [(each, package) for each, package in found if package not in sys.stdlib_module_names]


def test_the_job_needs_only_the_standard_library_and_torch():
    """An absolute import of cudamedic would fail there too, since it is loaded under another name."""
    needed = outside_packages(reached_from("_boot* _probe* _cpu*"))
    assert any(package == "torch" for _, package in needed)
    assert sorted(str(each) for each, package in needed if package != "torch") == []


def test_the_command_never_imports_torch():
    needed = outside_packages(reached_from("_cli* _causes*"))
    assert any(package == "psutil" for _, package in needed)
    assert sorted(str(each) for each, package in needed if package == "torch") == []


@pytest.mark.parametrize(("importers", "forbidden"), FORBIDDEN, ids=[row[0].partition(" !_")[0] for row in FORBIDDEN])
def test_facts_flow_one_way(importers, forbidden):
    imports = [each for module in FILES if matches(module, importers) for each in IMPORTS[module] if each.is_relative]
    assert imports
    assert sorted(str(each) for each in imports if matches(each.name, forbidden)) == []
