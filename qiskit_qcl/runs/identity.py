"""Whether a folder holds the run that is asked for.

Two runs are the same if they have the same data and the same parts, and either were asked for alike or use the same
settings. So neither a new setting nor a new default turns a stored run into another.
"""

from collections.abc import Mapping
from typing import Any

from qiskit_qcl.circuits.files import format_observables
from qiskit_qcl.continual.lesson import Strategy
from qiskit_qcl.digests import compute_digest, to_rounded_bytes
from qiskit_qcl.runs.circuit_identity import describe_circuit, describe_gates
from qiskit_qcl.runs.migration import format_1_identity
from qiskit_qcl.runs.run import Run
from qiskit_qcl.settings.rules import Scope
from qiskit_qcl.settings.values import RULES, find_out_of_scope
lazy from qiskit_qcl.hardware.aer_internals import serialize_noise_model

_SOURCE_PREFIX = "source-"


def hash_run_components(run: Run, own_strategy: Strategy | None) -> str:
    """Hash what the settings do not cover: the custom circuit, strategy, initial state and noise model."""
    circuit = run.custom and describe_circuit(run.custom)
    noise = None if run.noise_model is None else hash_noise_model(run.noise_model)
    prefix = _SOURCE_PREFIX if own_strategy else ""
    return prefix + compute_digest(circuit, own_strategy, run.parameters, run.state.memory, noise)


def has_bytecode_digest(run: Run, own_strategy: Strategy | None, record: Mapping[str, Any]) -> bool:
    """Return whether `record` may hold `own_strategy` under a digest that only its own interpreter could compute.

    Release 0.2.0 hashed a strategy's bytecode. Only a replay can tell whether such a run had the same strategy.
    """
    notes = record["notes"]
    if own_strategy is None or "format_1" in record or notes.get("strategy") != run.strategy_name:
        return False
    return not notes["parts"].startswith(_SOURCE_PREFIX)


def hash_noise_model(noise_model: Any) -> str:
    """Hash an Aer noise model."""
    return compute_digest(
        {name: to_rounded_bytes(array, 12).hex() for name, array in serialize_noise_model(noise_model).items()}
    )


def compute_identity(run: Run, scopes: set[Scope]) -> str:
    """Compute the digest that names a new run's default directory and its ledger. A stored run keeps its own."""
    data = [(task.labels, task.columns, task.fingerprint, task.validation_fingerprint) for task in run.tasks]
    return compute_digest(
        {name: getattr(run.settings, name) for name in _list_defining_settings(scopes)}, data, run.notes["parts"]
    )


def has_same_settings(run: Run, scopes: set[Scope], stored: Run, record: Mapping[str, Any]) -> bool:
    """Return whether both runs had the same options or settings. An unset option matches the stored default."""
    if run.asked == stored.asked:
        return run.settings.strategy == stored.settings.strategy or run.continual == stored.continual
    older = [*record.get("old_defaults", ()), *RULES.keys() - record["settings"].keys()]
    compared = [name for name in _list_defining_settings(scopes) if name in run.asked or name not in older]
    return all(getattr(run.settings, name) == getattr(stored.settings, name) for name in compared)


def is_resolved_identically(run: Run, stored: Run) -> bool:
    """Return whether `run` already has the stored run's settings, encodings and excluded test samples."""
    names = [name for name, rule in RULES.items() if not rule.incidental]
    ours, theirs = (
        compute_digest([getattr(each.settings, name) for name in names], [task.encoder.record() for task in each.tasks])
        for each in (run, stored)
    )
    exclusions = [[list(task.left_out) for task in each.tasks] for each in (run, stored)]
    return ours == theirs and exclusions[0] == exclusions[1]


def has_same_data(run: Run, stored: Run) -> bool:
    """Return whether both runs have the same samples, whatever their files are called."""
    return len(run.tasks) == len(stored.tasks) and all(
        (task.labels, task.columns, task.fingerprint) == (old.labels, old.columns, old.fingerprint)
        and old.validation_fingerprint in (None, task.validation_fingerprint)
        for task, old in zip(run.tasks, stored.tasks, strict=True)
    )


def has_same_components(run: Run, strategy: Strategy, record: Mapping[str, Any]) -> bool:
    """Return whether `record` has the run's custom circuit, strategy, initial state and noise model."""
    if "format_1" not in record:
        return record["notes"].get("parts") == run.notes["parts"]
    gates = describe_gates(run.custom.circuit) if run.custom else None
    identity = format_1_identity(record["format_1"], gates, strategy, run.parameters, run.noise_model)
    observables = run.custom and format_observables(run.custom)
    return (identity, observables) == (record["notes"].get("identity"), record["observables"])


def _list_defining_settings(scopes: set[Scope]) -> list[str]:
    """The sizes of the splits are left to the data's fingerprints."""
    unused = find_out_of_scope(scopes - {Scope.UNSPLIT, Scope.TABLE})
    return [name for name, rule in RULES.items() if name == "strategy" or not (rule.incidental or name in unused)]
