"""Applying the parameters of a classifier that were changed after it was fitted."""

import reprlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from qiskit_qcl.engines.resolution import ENGINE_SETTINGS, is_metered
from qiskit_qcl.errors import UsageError
from qiskit_qcl.runs.run import Run
from qiskit_qcl.settings.values import RULES, Settings

# Other objects, such as circuits and strategies, are compared by identity.
_VALUE_TYPES: tuple[type[Any], ...] = (str, int, float, list, tuple, dict, Path, np.generic)


def find_changes(fitted: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, Any]:
    """Return the current values of the parameters that differ from those of the last fit."""
    return {name: value for name, value in current.items() if not _is_equal_value(value, fitted.get(name))}


def reject_model_changes(run: Run, changes: Mapping[str, Any], allowed: Collection[str] = ()) -> None:
    """Raise `UsageError` if a parameter that defines the fitted model has changed, unless it is in `allowed`."""
    for name, value in changes.items():
        if name not in RULES or name in allowed or not RULES[name].defines_model:
            continue
        fitted_value = getattr(run.settings, name)
        if not _is_equal_value(RULES[name].default if value is None else value, fitted_value):
            raise UsageError(
                f"the classifier was fitted with {name}={fitted_value!r}, which cannot change to {value!r}; "
                "call fit again, or restore the parameter"
            )


def reset_cleared_settings(run: Run, changes: Mapping[str, Any], names: Collection[str]) -> Run:
    """Return the run with the default for each of `names` that was changed to None, and so would be inherited."""
    cleared = [name for name, value in changes.items() if value is None and name in names]
    if not cleared:
        return run
    defaults = {name: RULES[name].default for name in cleared if name in RULES}
    return replace(
        run,
        settings=run.settings.replace(**defaults),
        asked={name: value for name, value in run.asked.items() if name not in cleared},
        noise_model=None if "noise_model" in cleared else run.noise_model,
    )


def merge_changed_settings(fitted: Settings, current: Settings, changes: Mapping[str, Any]) -> Settings:
    """Return the settings for more steps on a task: `fitted`, with `current`'s value for each changed parameter."""
    if "start_spread" in changes:
        raise UsageError(
            f"start_spread={changes['start_spread']!r} would do nothing in partial_fit; "
            "call fit again, or restore the parameter"
        )
    names = {name for name in changes if name in RULES and not RULES[name].defines_model}
    engine_names = {name for name in ENGINE_SETTINGS if name != "seed" and not RULES[name].incidental}
    if is_metered(fitted) != is_metered(current) or (is_metered(fitted) and names & engine_names):
        raise UsageError(
            "partial_fit cannot move to or from a real device or a QPU budget, or change its engine; "
            f"call fit or learn_task, or restore the changed parameters {reprlib.repr(dict(changes))}"
        )
    if names & engine_names or ("noise_model" in changes and not is_metered(fitted)):
        # The engine's defaults, such as the loader and the shots, depend on each other.
        names |= engine_names
    return fitted.replace(**{name: getattr(current, name) for name in names})


def _is_equal_value(first: Any, second: Any) -> bool:
    if first is second:
        return True
    return isinstance(first, _VALUE_TYPES) and isinstance(second, _VALUE_TYPES) and np.array_equal(first, second)
