"""The user's code as LibCST reads it, joined with what each expression gave when the job ran."""

import ast
import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider, ScopeProvider

from ..._core.facts import Place
from ..._core.facts.fix_trace import Expression, Value
from ..._core.source.notebook.translating import parse
from ..._core.wording import short_path
from .files import UnpatchableError

NOTHING = Value("")  # of an expression that never ran
LOOPS = (cst.For, cst.While)
_BLOCKS = (cst.IndentedBlock, cst.Module)
_SUITES = (cst.BaseSuite, cst.Else, cst.If, cst.ExceptHandler, cst.Finally, cst.MatchCase)
_MODEL_METHODS = ("forward", "training_step")
_DISPLAYS = (cst.Tuple, cst.List, cst.Dict)


@dataclass(frozen=True)
class Tree:
    module: cst.Module
    parents: dict[cst.CSTNode, cst.CSTNode]
    children: dict[cst.CSTNode, list[cst.CSTNode]]
    positions: Any

    @functools.cached_property
    def scopes(self) -> Any:
        return MetadataWrapper(self.module, unsafe_skip_copy=True).resolve(ScopeProvider)


@functools.lru_cache(maxsize=32)
def _read(text: str) -> Tree | None:
    try:
        module = cst.parse_module(text)
        if text.endswith("\r"):  # LibCST takes such a file for one that lacks its last line end
            module = module.with_changes(has_trailing_newline=True)
        positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError):
        return None
    children: dict[cst.CSTNode, list[cst.CSTNode]] = {}
    nodes: list[cst.CSTNode] = [module]
    for node in nodes:
        children[node] = list(node.children)
        nodes += children[node]
    return Tree(module, {child: node for node, own in children.items() for child in own}, children, positions)


class Script:
    """One of the user's files."""

    def __init__(self, file: str, text: str, expressions: Iterable[Expression] = ()) -> None:
        tree = _read(text)
        if tree is None:
            raise UnpatchableError(f"{short_path(file)} does not parse")
        if tree.module.code != text:
            raise UnpatchableError(f"{short_path(file)} has whitespace that a patch would not keep")
        self.file, self.text, self.tree = file, text, tree
        self.root = Code(self, tree.module)
        self._lines = re.split(r"\r\n|\r|\n", text)
        self._expressions: dict[tuple[int, ...], Expression] = {
            expression.span: expression for expression in expressions
        }

    def _span_of(self, node: cst.CSTNode) -> tuple[int, ...]:
        where = self.tree.positions[node]
        ends = (
            (end.line, len(self._lines[end.line - 1][: end.column].encode(errors="surrogatepass")))
            for end in (where.start, where.end)
        )  # `ast` counts columns in bytes
        return tuple(number for end in ends for number in end)

    def record_of(self, node: cst.CSTNode) -> Expression | None:
        return self._expressions.get(self._span_of(node)) if isinstance(node, cst.BaseExpression) else None

    @functools.cached_property
    def syntax_tree(self) -> ast.Module:
        return parse(self.text) or ast.Module([], [])

    @functools.cached_property
    def _by_span(self) -> dict[tuple[int | None, ...], "Code"]:
        return {self._span_of(code.node): code for code in self.root.find(cst.BaseExpression)}

    def codes_of(self, expressions: Iterable[Any]) -> Iterator["Code"]:
        """For nodes of `syntax_tree`."""
        spans = ((node.lineno, node.col_offset, node.end_lineno, node.end_col_offset) for node in expressions)
        return filter(None, map(self._by_span.get, spans))

    @functools.cached_property
    def imports(self) -> dict[str, str]:
        """The name that the file has for each module or member that it imports, such as `nn` for `torch.nn`."""
        names = {}
        for statement in self.root.find(cst.Import, cst.ImportFrom):
            node = statement.node
            package = statement.part(node.module).text + "." if getattr(node, "module", None) else ""
            for alias in () if isinstance(node.names, cst.ImportStar) else node.names:
                names[package + alias.evaluated_name] = alias.evaluated_alias or alias.evaluated_name
                if not package and not alias.asname:
                    top = alias.evaluated_name.partition(".")[0]
                    names[top] = top
        return names

    @property
    def nn(self) -> str:
        return self.imports.get("torch.nn", "torch.nn")

    def quote(self, word: str) -> str:
        """A string literal, with the quotes that the file has most of."""
        return f"'{word}'" if self.text.count("'") > self.text.replace('"""', "").count('"') else f'"{word}"'


@dataclass(frozen=True)
class Code:
    """One node of a script."""

    script: Script
    node: Any

    def part(self, node: cst.CSTNode) -> "Code":
        return Code(self.script, node)

    def is_a(self, *kinds: type) -> bool:
        return isinstance(self.node, kinds)

    @property
    def text(self) -> str:
        return self.script.tree.module.code_for_node(self.node)

    @property
    def lines(self) -> range:
        where = self.script.tree.positions[self.node]
        return range(where.start.line, where.end.line + 1)

    @property
    def line(self) -> int:
        return self.lines.start

    @property
    def place(self) -> Place:
        return Place(self.script.file, self.line)

    # What the job saw.

    @property
    def record(self) -> Expression | None:
        return self.script.record_of(self.node)

    @property
    def values(self) -> tuple[Value, ...]:
        return record.values if (record := self.record) else ()

    @property
    def value(self) -> Value:
        """The last."""
        return (NOTHING, *self.values)[-1]

    @property
    def count(self) -> int:
        return record.count if (record := self.record) else 0

    @property
    def time(self) -> int:
        return record.time if (record := self.record) else 0

    @property
    def numbers(self) -> str:
        return record.numbers if (record := self.record) else ""

    @property
    def is_tensor(self) -> bool:
        return self.value.kind == "tensor" and not self.value.container

    @property
    def has_gpu_tensors(self) -> bool:
        return self.value.kind == "tensor" and self.value.device.startswith("cuda")

    @property
    def is_module(self) -> bool:
        return self.value.kind == "module"

    # What lies around it.

    @property
    def parent(self) -> "Code":
        """The module is its own."""
        return self.part(self.script.tree.parents.get(self.node, self.node))

    def ancestors(self) -> Iterator["Code"]:
        code = self
        while not code.is_a(cst.Module):
            code = code.parent
            yield code

    def within(self, *kinds: type) -> "Code | None":
        return next((code for code in self.ancestors() if code.is_a(*kinds)), None)

    def holds(self, other: "Code") -> bool:
        return self == other or self in other.ancestors()

    @property
    def statement(self) -> "Code":
        """The line or block that it is part of, before and after which others can stand."""
        return next(code for code in (self, *self.ancestors()) if code.parent.is_a(*_BLOCKS))

    @property
    def scope(self) -> "Code":
        """The function that it is in, or the module."""
        return self.within(cst.FunctionDef) or self.script.root

    @property
    def function_name(self) -> str:
        return self.scope.name

    @property
    def loops(self) -> list["Code"]:
        """Those around it in its own function, innermost first."""
        return [code for code in self.ancestors() if code.is_a(*LOOPS) and code.scope == self.scope]

    @property
    def assigned_to(self) -> "Code | None":
        """The target, if this is the value of an assignment, or the value that pairs with one of its targets."""
        parent = self.parent
        if parent.is_a(cst.Assign) and parent.node.value is self.node:
            return self.part(parent.node.targets[0].target)
        if parent.is_a(cst.AnnAssign) and parent.node.value is self.node:
            return self.part(parent.node.target)
        targets = parent.parent.assigned_to if parent.is_a(cst.Element) else None
        if targets and targets.is_a(cst.Tuple) and len(targets.operands) == len(parent.parent.operands):
            return targets.operands[parent.parent.operands.index(self)]
        return None

    @property
    def given_to(self) -> str:
        """The name of the function whose argument it is."""
        return self.parent.parent.callee

    # What it is made of.

    def walk(self, not_into: tuple[type, ...] = ()) -> Iterator["Code"]:
        """Itself and all that it holds, in the order of the text."""
        waiting = [self.node]
        while waiting:
            node = waiting.pop()
            yield self.part(node)
            waiting += [child for child in reversed(self.script.tree.children[node]) if not isinstance(child, not_into)]

    def find(self, *kinds: type) -> list["Code"]:
        return [code for code in self.walk() if code.is_a(*kinds)]

    def calls(self, *names: str) -> list["Code"]:
        return [call for call in self.find(cst.Call) if call.callee in names]

    def own_expressions(self) -> list["Code"]:
        """A statement's, but not those of the blocks that it holds."""
        return [code for code in self.walk(_SUITES) if code.is_a(cst.BaseExpression)]

    @property
    def operands(self) -> list["Code"]:
        """The expressions directly within. A method's object stands for the method."""
        found = []
        for child in map(self.part, self.script.tree.children[self.node]):
            is_method = child.is_a(cst.Attribute) and child.node is getattr(self.node, "func", None)
            if is_method and child.value.kind != "module":
                found.append(child.part(child.node.value))
            elif child.is_a(cst.BaseExpression):
                is_label = any(child.node is getattr(self.node, field, None) for field in ("attr", "keyword"))
                found += [] if is_label else [child]
            elif not child.is_a(*_SUITES):
                found += child.operands
        return found

    def unpacked(self) -> list["Code"]:
        """The items, if it is a tuple, list or dict that is written out, and else itself."""
        return [item for part in self.operands for item in part.unpacked()] if self.is_a(*_DISPLAYS) else [self]

    @property
    def name(self) -> str:
        """The last word of a variable, an attribute, an item with a literal key, or a definition."""
        node = self.node
        if self.is_a(cst.Subscript):
            key = self.operands[-1].literal
            return key if isinstance(key, str) else self.part(node.value).name
        word = node.attr if self.is_a(cst.Attribute) else getattr(node, "name", node)
        return word.value if isinstance(word, cst.Name) else ""

    @property
    def literal(self) -> Any:
        """The value of a plain string or integer, and otherwise None."""
        return self.node.evaluated_value if self.is_a(cst.SimpleString, cst.Integer) else None

    @property
    def callee(self) -> str:
        return self.part(self.node.func).name if self.is_a(cst.Call) else ""

    @property
    def receiver(self) -> "Code | None":
        """The `x` of `x.method()`."""
        is_method = self.is_a(cst.Call) and isinstance(self.node.func, cst.Attribute)
        return self.part(self.node.func.value) if is_method else None

    @property
    def method_call(self) -> "Code | None":
        """The call whose receiver it is."""
        call = self.parent.parent
        return call if call.receiver == self else None

    @property
    def arguments(self) -> list["Code"]:
        """The positional ones."""
        return [self.part(each.value) for each in getattr(self.node, "args", ()) if not each.keyword and not each.star]

    def keyword(self, name: str) -> "Code | None":
        given = (each for each in getattr(self.node, "args", ()) if each.keyword and each.keyword.value == name)
        return next((self.part(each.value) for each in given), None)

    def bindings(self, name: str) -> list["Code"]:
        """What gives a value to the variable that is called so here: targets, parameters, imports and definitions."""
        function = self.within(cst.FunctionDef)
        assignments = self.script.tree.scopes[function.node.body if function else self.script.root.node][name]
        return sorted((self.part(each.node) for each in assignments if hasattr(each, "node")), key=lambda c: c.line)

    def can_read(self, expression: str) -> bool:
        """Whether the variable that an expression starts with has a value here."""
        return any(
            each.scope != self.scope or each.is_a(cst.Param) or each.line < self.statement.line
            for each in self.bindings(re.split(r"\W", expression)[0])
        )

    @property
    def is_in_model(self) -> bool:
        """Whether it is in a method of a class that looks like a module."""
        owner = self.scope.within(cst.ClassDef)
        return owner is not None and any(each.name in _MODEL_METHODS for each in owner.find(cst.FunctionDef))

    @property
    def parameters(self) -> list[str]:
        """Of a function."""
        return [each.name for each in self.part(self.node.params).find(cst.Param)] if self.is_a(cst.FunctionDef) else []
