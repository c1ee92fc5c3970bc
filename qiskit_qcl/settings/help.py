"""The settings' meanings, for `--help` and for Python's `help`."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any, get_args

from qiskit_qcl.settings import groups
from qiskit_qcl.settings.values import RULES, TYPES, list_setting_names


def describe_setting(name: str) -> str:
    """Return a setting's docstring, followed by its default."""
    default = RULES[name].default
    return _read_docstrings()[name] + ("" if default is None or default is False else f" Default: {default}.")


@cache
def _read_docstrings() -> dict[str, str]:
    """Read the settings' attribute docstrings from the source, because Python discards them."""
    found = {}
    for group in ast.parse(inspect.getsource(groups)).body:
        for pair in pairwise(getattr(group, "body", [])):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = " ".join(text.split())
    return found


def expand_settings_signature[Function: Callable[..., Any]](function: Function) -> Function:
    """Expand a function's `**settings: Unpack[Group]` in its signature and in its docstring."""
    signature = inspect.signature(function)
    *parameters, settings = signature.parameters.values()
    names = [name for name in list_setting_names(*get_args(settings.annotation)) if name not in signature.parameters]
    lines = ["", "", "Keyword Args:"]
    for name in names:
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=TYPES[name]))
        choices = f" One of {', '.join(RULES[name].choices)}." if RULES[name].choices else ""
        entry = f"{name} ({inspect.formatannotation(TYPES[name])}): {describe_setting(name)}{choices}"
        lines += textwrap.wrap(entry, 110, initial_indent=" " * 4, subsequent_indent=" " * 8)
    function.__doc__ = inspect.cleandoc(function.__doc__ or "") + "\n".join(lines)
    vars(function)["__signature__"] = signature.replace(parameters=parameters)
    return function
