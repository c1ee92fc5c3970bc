"""Settings' values: checking what a user gave, and holding what a run uses."""

import math
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from types import SimpleNamespace
from typing import Any, Self, get_args

from qiskit_qcl.errors import UsageError
from qiskit_qcl.settings.groups import ContinualSettings
from qiskit_qcl.settings.rules import ADAPTIVE, OFF, Rule, Scope

TYPES: dict[str, Any] = {name: get_args(hint)[0] for name, hint in ContinualSettings.__annotations__.items()}
RULES: dict[str, Rule] = {name: get_args(hint)[1] for name, hint in ContinualSettings.__annotations__.items()}
_TYPE_NAMES = {int: "a whole number", float: "a finite number", bool: "true or false", str: "text"}


class Settings(SimpleNamespace):
    """The settings that a run uses, as attributes. `help(qcl.train_continual)` lists them.

    Args:
        **values: Those that differ from the defaults.

    Raises:
        UsageError: If a name is not that of a setting.

    Examples:
        >>> run = qcl.train("mnist-5k:2,8", steps=1)
        >>> run.settings.layers, run.settings.gradient
        (10, 'adjoint')
    """

    def __init__(self, **values: Any) -> None:
        _check_setting_names(values)
        super().__init__(**{name: rule.default for name, rule in RULES.items()} | values)

    def __setattr__(self, name: str, value: Any) -> None:
        _check_setting_names([name])
        super().__setattr__(name, value)

    def replace(self, **changes: Any) -> Self:
        """Copy the settings with some values changed.

        Args:
            **changes: The new values by name.

        Returns:
            The copy.

        Raises:
            UsageError: If a name is not that of a setting.
        """
        return type(self)(**vars(self) | changes)

    def filled(self, **defaults: Any) -> Self:
        """Copy the settings with defaults for some values that are None.

        Args:
            **defaults: The defaults by name.

        Returns:
            The copy.
        """
        return self.replace(**{name: value for name, value in defaults.items() if getattr(self, name) is None})

    @property
    def shot_count(self) -> int | None:
        """None for exact values. Of adaptive shots, the most that a sample gets on average."""
        return None if self.shots in (None, OFF) else int(str(self.shots).removeprefix(ADAPTIVE))

    @property
    def allocated(self) -> bool:
        """Whether a budget chose the open settings. Only it sets the shots of a gradient."""
        return bool(self.gradient_shots)

    @property
    def adaptive(self) -> bool:
        return str(self.shots).startswith(ADAPTIVE)


def _check_setting_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in RULES:
            raise UsageError(f"{name!r} is not a setting{_suggest_name(name, RULES)}")


def _suggest_name(name: str, allowed: Collection[str]) -> str:
    matches = [] if name in RULES else get_close_matches(name, allowed, 1)
    return f"; did you mean {matches[0]}?" if matches else ""


def list_setting_names(*groups: type) -> list[str]:
    """Return the names of the settings in `groups`."""
    return [name for group in groups for name in group.__annotations__]


def format_flag(name: str) -> str:
    """Return the command-line flag of the setting `name`."""
    return "--" + name.strip("_").replace("_", "-")


def normalize_option_names(given: Mapping[str, Any], allowed: Collection[str] = RULES) -> dict[str, Any]:
    """Return the options that are not None under their Python names. Dashes and `lambda` are accepted."""
    named = {}
    for key, value in given.items():
        name = "lambda_" if key == "lambda" else key.replace("-", "_")
        if name not in allowed:
            raise UsageError(f"{key!r} is not a setting here{_suggest_name(name, allowed)}")
        if name in named:
            raise UsageError(f"{name.strip('_')} is given twice, the second time as {key!r}")
        if value is not None:
            named[name] = value
    return named


def validate_options(given: Mapping[str, Any], allowed: Collection[str] = RULES) -> dict[str, Any]:
    """Validate options, and return them in their stored form. "none" becomes None, except for `shots`."""
    values = {name: _validate_option(name, value) for name, value in normalize_option_names(given, allowed).items()}
    return values | {name: None for name in ("device", "noise", "class_weight") if values.get(name) == OFF}


def _validate_option(name: str, value: Any) -> Any:
    rule = RULES[name]
    kind: Any = str if TYPES[name] is Any else TYPES[name]
    # NumPy's scalars and arrays become Python's, so that they fit in JSON.
    value = value.tolist() if hasattr(value, "tolist") else value
    if rule.read:
        return rule.read(value)
    if kind is float and type(value) is int and abs(value) < 1e300:
        value = float(value)
    if kind is not type(value) or (kind is float and not math.isfinite(value)):
        raise UsageError(f"{name} must be {_TYPE_NAMES[kind]}, not {value!r}")
    if rule.choices and value not in rule.choices:
        raise UsageError(f"{name} must be one of {', '.join(rule.choices)}, not {value!r}")
    if kind in (int, float) and value < rule.least:
        raise UsageError(f"{name} must be at least {rule.least:g}, not {value}")
    if kind in (int, float) and value > rule.most:
        raise UsageError(f"{name} must be at most {rule.most:,}, not {value}")
    return value


def find_out_of_scope(offered: Collection[Scope], names: Iterable[str] = RULES) -> dict[str, Scope]:
    """Return each setting of `names` that does not apply, with a scope that it needs and `offered` lacks."""
    return {name: scope for name in names for scope in RULES[name].scopes if scope not in offered}


def reject_inapplicable_options(*idle: Mapping[str, Scope]) -> None:
    """Raise `UsageError` for an option that would do nothing in all runs. Each argument is for one run."""
    for name, scope in idle[0].items():
        if all(name in others for others in idle):
            raise UsageError(f"{name.strip('_')} would do nothing here: {format_flag(name)} applies only to {scope}")
