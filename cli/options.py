"""Command-line options, generated from the library's settings so that the two cannot differ."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from qiskit_qcl.settings.help import describe_setting
from qiskit_qcl.settings.values import RULES, TYPES, format_flag

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def compose_decorators(*decorators: Decorator) -> Decorator:
    """Several decorators as one."""

    def apply_decorators(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def add_setting_options(names: Iterable[str]) -> Decorator:
    """An option that is left out arrives as None, so that a config file or a stored run can supply it."""
    return compose_decorators(*map(_make_option, names))


def _make_option(name: str) -> Decorator:
    kind, choices = TYPES[name], list(RULES[name].choices)
    if kind is bool:
        return click.option(
            f"{format_flag(name)}/--no-{format_flag(name)[2:]}", name, default=None, help=describe_setting(name)
        )
    kind = click.Choice(choices) if choices else kind if kind in (int, float) else str
    return click.option(format_flag(name), name, type=kind, help=describe_setting(name), hidden=len(choices) == 1)


def drop_unset_options(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were not left out."""
    return {name: value for name, value in options.items() if value is not None}


def add_out_option(text: str) -> Decorator:
    """`--out`, with this help."""
    return click.option("--out", type=click.Path(file_okay=False, path_type=Path), help=text)


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
run_argument = click.argument("run", type=click.Path(path_type=Path))
