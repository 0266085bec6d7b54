"""Tells from its spelling what a call in the user's source does with the numbers that it is given.

One that is not known to work them out, or only to record them, may refuse them.
"""

import ast
import builtins
import re
import sys

from . import syntax
from .buildups import JOINS, SourceOutline
from .variables import name_of

RECORDER = re.compile(
    r"(?i)(^|[._])(log(ger|ging)?|print|write(r|rows?)?|dump|save|format|report|record|summary|track(er)?|metrics?|meter"
    r"|scalars?|histogram|plot|ax(es)?|\w*bar|progress|postfix|description|(all_)?reduce|broadcast|sched(uler)?|plateau"
    r"|wandb|mlflow|neptune|comet_ml|tensorboardX?|matplotlib|seaborn|pandas|tqdm|rich|loguru|torchmetrics|yaml)($|[._])"
)
_PACKAGES = {"torch", "np", "numpy", "math", "random"}
_STANDARD_ARITHMETIC = {"operator", "functools", "itertools", "copy", "statistics", "dataclasses", "collections"}
_KEEPS_NUMBERS = re.compile(
    r"int|float|round|abs|min|max|ceil|floor|sqrt|exp|range|list|tuple|sorted|enumerate|zip|get|setdefault|pop|values"
    r"|rand(int|range)|integers|uniform|choices?|sample|permutation|to|cuda|long|astype|view|reshape|flatten|unsqueeze"
    r"|next|iter|map|filter|reversed|dict|set|sum|divmod|getattr"
    r"|contiguous|clone|clip|tolist|(clamp|add|sub|mul|div|pow|lerp|copy|(masked_)?fill)_?"
)
TAKES_ALL = {*JOINS, "tensor", "as_tensor", "array", "asarray", "from_numpy", "LongTensor"}
_TAKES_SIZES = re.compile(r"(new_)?(zeros|ones|empty|full)|randn|randperm|eye|repeat|expand|topk")
_NEEDS_POSITIVE = re.compile(r"(math\.)?(sqrt|log(2|10|1p)?)")
_MAY_OVERFLOW = re.compile(
    r"math\.(exp|expm1|sinh|cosh|factorial)|chr|bytes|.*\.(pack|pack_into|to_bytes|u?int(8|16|32))"
)
_CHECKS_ARGUMENTS = re.compile(r"(torch\.)?(F|nn|distributions)\..*|.*\b(index_\w+|gather|scatter\w*|bernoulli_?)")
_LOSS = re.compile(r"(?i)loss|crit(erion)?($|_)|bce")
_REGRESSION_LOSS = re.compile(r"(mse|(smooth_)?l1|huber)_loss")
_OF_BUILTINS = {name for kind in (*vars(builtins).values(),) if isinstance(kind, type) for name in vars(kind)}


def may_refuse(outline: SourceOutline, call: ast.Call, *, may_be_negative: bool) -> bool:
    """Of torch's and Python's own. For others, see `is_librarys`."""
    has_domain = may_be_negative and _NEEDS_POSITIVE.fullmatch(syntax.dotted_name(call.func) or "")
    return _is_layer(outline, call) or _checks_arguments(outline, call) or bool(has_domain)


def is_logarithm(call: ast.Call) -> bool:
    """Python's own, which refuses a zero."""
    return syntax.dotted_name(call.func) in ("math.log", "math.log2", "math.log10")


def may_overflow(outline: SourceOutline, call: ast.Call) -> bool:
    return bool(_MAY_OVERFLOW.fullmatch(_in_full(outline, call)))


def takes_any_fraction(outline: SourceOutline, call: ast.Call) -> bool:
    """A layer does, unless it is a loss; and so does the loss of a regression."""
    if _REGRESSION_LOSS.fullmatch(name_of(call.func)):
        return True
    return _is_layer(outline, call) and not (_checks_arguments(outline, call) or _LOSS.search(name_of(call.func)))


def rounds(call: ast.Call) -> bool:
    if (name := name_of(call.func)) == "astype":
        return not any("float" in ast.unparse(each) for each in call.args)
    return name in ("int", "round", "floor", "ceil", "long")


def keeps_numbers(outline: SourceOutline, call: ast.Call) -> bool:
    """Whether they come out in its result."""
    name, root = name_of(call.func), (syntax.dotted_name(call.func) or "").partition(".")[0]
    is_standard = outline.origins.get(root, "").partition(".")[0] in _STANDARD_ARITHMETIC
    return name in TAKES_ALL or root in _PACKAGES or is_standard or bool(_KEEPS_NUMBERS.fullmatch(name))


def _in_full(outline: SourceOutline, call: ast.Call) -> str:
    """`matplotlib.pyplot.plot` for `plt.plot`."""
    root, dot, rest = (syntax.dotted_name(call.func) or name_of(call.func)).partition(".")
    return outline.origins.get(root, root) + dot + rest


def _checks_arguments(outline: SourceOutline, call: ast.Call) -> bool:
    spellings = syntax.dotted_name(call.func) or "", _in_full(outline, call)
    return any(map(_CHECKS_ARGUMENTS.fullmatch, spellings)) or bool(_TAKES_SIZES.fullmatch(name_of(call.func)))


def _is_layer(outline: SourceOutline, call: ast.Call) -> bool:
    """What is called, and is no function, is one."""
    name, scopes = name_of(call.func), outline.scopes
    is_known = scopes.callees(call) or name in scopes.imported or name in vars(builtins)
    return not is_known and (isinstance(call.func, ast.Name) or name in outline.made)


def is_librarys(outline: SourceOutline, call: ast.Call) -> bool:
    """Of one that does more than record what it is given."""
    name, in_full = name_of(call.func), _in_full(outline, call)
    is_users = outline.scopes.named(name) or name in outline.scopes.classes
    if is_users or keeps_numbers(outline, call) or RECORDER.search(in_full):
        return False
    if (syntax.dotted_name(call.func) or "").partition(".")[0] in outline.origins:
        return in_full.partition(".")[0] not in sys.stdlib_module_names
    return isinstance(call.func, ast.Attribute) and name not in _OF_BUILTINS
