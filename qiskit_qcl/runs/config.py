"""Config files."""

import json
import tomllib
from pathlib import Path
from typing import Any

from qiskit_qcl.errors import DataError, UsageError
from qiskit_qcl.runs.folder import load_untrained_run
from qiskit_qcl.runs.ownership import migrate_record
from qiskit_qcl.runs.run import Run
from qiskit_qcl.settings.values import RULES, normalize_option_names
from qiskit_qcl.storage import translate_read_errors

KEYS = (*RULES, "data", "tasks", "observables", "inputs")


def read_config(path: Path) -> tuple[dict[str, Any], Run | None]:
    """The settings in a TOML or JSON file, with `tasks` as a list. A run's record gives its tasks and the run."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        config = tomllib.loads(text) if path.suffix.lower() == ".toml" else json.loads(text)
    except (OSError, ValueError) as error:
        raise DataError(f"cannot read the config file {path} as TOML or JSON: {error}") from error
    if not isinstance(config, dict) or not config:
        raise DataError(f"{path} must hold settings by name")
    if "format" in config and "settings" in config:
        with translate_read_errors(f"the run's record {path}"):
            run = load_untrained_run(migrate_record(config, path.parent), path.parent)
        return {"tasks": [task.spec for task in run.tasks]}, run
    named = normalize_option_names(config, KEYS)
    if "data" in named and "tasks" in named:
        raise UsageError(f"{path} has both data and tasks; keep one")
    tasks = named.pop("data", None) or named.pop("tasks", None) or []
    return named | {"tasks": [str(task) for task in tasks] if isinstance(tasks, list) else [str(tasks)]}, None
