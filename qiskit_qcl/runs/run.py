"""A trained model, with its tasks and its history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from matplotlib.figure import Figure
lazy from numpy.typing import ArrayLike
lazy from qiskit import QuantumCircuit

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.circuits.families.base import Family
from qiskit_qcl.circuits.families.own import OwnCircuit
from qiskit_qcl.continual import metrics
from qiskit_qcl.continual.fisher import estimate_fisher_information
from qiskit_qcl.continual.sequence import Checkpoint
from qiskit_qcl.continual.tasks import Heads, Task
from qiskit_qcl.data.named import is_named_dataset
from qiskit_qcl.digests import compute_digest
from qiskit_qcl.display import TableReprMixin
from qiskit_qcl.encoding.inputs import Inputs
from qiskit_qcl.engines.engine import open_engine
from qiskit_qcl.engines.resolution import (
    ENGINE_SETTINGS,
    find_inapplicable_options,
    inherit_options,
    is_metered,
    resolve_engine,
)
from qiskit_qcl.errors import UsageError
from qiskit_qcl.registry import MODELS
from qiskit_qcl.runs.circuit_identity import describe_circuit
from qiskit_qcl.runs.overlap import TrainedOn
from qiskit_qcl.settings.rules import OFF, SCENARIOS, Scope
from qiskit_qcl.settings.values import Settings, reject_inapplicable_options, validate_options
from qiskit_qcl.training.model import Model
from qiskit_qcl.training.sample_reuse import SampleReuse
lazy from qiskit_qcl.runs.inspection import draw_fisher_figure, draw_sample_figure
lazy from qiskit_qcl.runs.plots import draw_learning_curves

_FISHER_SAMPLES = 1000


@dataclass(eq=False, repr=False)
class Run(TableReprMixin):
    """What `train`, `train_continual` and `load_run` return.

    Examples:
        >>> run = qcl.train("mnist-5k:2,8", image_size=8, layers=4, steps=60)
        >>> run.results()["test_accuracy"] > 0.9, run.parameters.shape, len(run.history)
        (True, (78,), 61)
    """

    settings: Settings
    tasks: Sequence[Task]
    custom: Ansatz | None = None
    """The user's own circuit, where the model is one."""
    state: Checkpoint = field(default_factory=Checkpoint)
    noise_model: Any = None
    asked: Mapping[str, Any] = field(default_factory=dict)
    """The settings that were not left to their defaults."""
    continual: bool = False
    """Whether it was begun as a sequence of tasks."""
    trained_on: TrainedOn = field(default_factory=dict)
    label_values: Sequence[np.ndarray] = ()
    """Each task's labels in their own type, where the run came from scikit-learn."""
    folder: Path | None = None
    notes: dict[str, Any] = field(default_factory=dict)
    """Results that cannot be worked out from the state, such as the loader's infidelity."""

    @property
    def parameters(self) -> np.ndarray:
        """Each circuit's, in the order of `ansatz.weights`, and then a linear readout's."""
        return self.state.parameters

    @property
    def strategy_name(self) -> str:
        """The setting or, for a user's own, its name."""
        return self.notes.get("strategy", self.settings.strategy)

    @property
    def has_public_data(self) -> bool:
        """Whether all of its tasks are named data sets."""
        return all(task.origin and is_named_dataset(task.origin["spec"]) for task in self.tasks)

    @property
    def finished(self) -> bool:
        return len(self.state.task_ends) == len(self.tasks)

    @property
    def inputs(self) -> Inputs:
        """Those of the task with the most symmetries, which the circuit has to keep."""
        return max((task.encoder.inputs for task in self.tasks), key=lambda inputs: len(inputs.flips))

    @property
    def num_qubits(self) -> int:
        return self.inputs.num_qubits

    @cached_property
    def family(self) -> Family:
        return OwnCircuit(self.custom) if self.custom else MODELS.load(self.settings.model)()

    @cached_property
    def heads(self) -> Heads:
        one_per_class = self.settings.readout == "fixed" and self.settings.circuits > 1
        paired = not one_per_class and (self.family.one_output_for_two_classes or self.settings.link == "born")
        return Heads(self.settings.heads, [task.labels for task in self.tasks], paired)

    @cached_property
    def ansatz(self) -> Ansatz | None:
        """None for a classical model."""
        features = 0 if self.inputs.are_states else self.inputs.width
        return self.family.ansatz(self.settings, self.num_qubits, self.inputs.flips, self.heads.outputs, features)

    def model(self, *, noise_model: Any = None, ledger: str | Path | None = None, **engine: Any) -> Model:
        """Build the run's model, by default on the engine that it was trained on.

        A real device is used only if `engine` names it.

        Args:
            noise_model: An Aer noise model, in place of the run's own.
            ledger: The directory that records a real device's jobs.
            **engine: Settings as for `evaluate`.

        Returns:
            The model. Its parameters are `parameters`.

        Raises:
            UsageError: If a setting is invalid, or would do nothing.
        """
        settings, noise_model, unused = self.engine_settings(engine, noise_model)
        reject_inapplicable_options(unused)
        model = self.model_under(settings, noise_model, ledger)
        if self.ansatz and model.costs_money:
            circuit_digest = compute_digest(describe_circuit(self.ansatz), self.inputs.flips)
            model.sample_reuse = SampleReuse(circuit_digest, [self.folder] if self.folder else [])
        return model

    def engine_settings(self, given: Mapping[str, Any], noise_model: Any) -> tuple[Settings, Any, dict[str, Scope]]:
        """Resolve the settings that `model` would use.

        Args:
            given: The engine settings that override the run's.
            noise_model: An Aer noise model, or None for the run's own.

        Returns:
            The settings, the noise model, and each given setting that would do nothing with the scope that it lacks.

        Raises:
            UsageError: If a setting is invalid, or contradicts another.
        """
        asked = validate_options(given, ENGINE_SETTINGS)
        base = inherit_options(self.settings, self.asked, asked)
        if not self.ansatz:
            return self.settings, noise_model, find_inapplicable_options(asked, set(), base)
        noise_model = self.noise_model_under(asked) if noise_model is None else noise_model
        settings, scopes = resolve_engine(Settings(**base | asked), noise_model)
        return settings, noise_model, find_inapplicable_options(asked, scopes, base)

    def has_default_shots(self, settings: Settings, given: Mapping[str, Any]) -> bool:
        """Return whether `settings`, resolved from `given`, have shots only because they simulate a device."""
        is_requested = given.get("shots") or self.asked.get("shots") not in (None, OFF)
        return bool(settings.shot_count) and not is_requested and not is_metered(settings)

    def noise_model_under(self, asked: Mapping[str, Any]) -> Any:
        """Return the run's own noise model if it still applies.

        Args:
            asked: The engine settings that override the run's.

        Returns:
            The noise model, or None if the run has none or `asked` changes the device or the noise.
        """
        moved = any(asked.get(name, stored) != stored for name, stored in self._noise_settings.items())
        return None if moved or asked.get("noise", "") is None else self.noise_model

    @property
    def _noise_settings(self) -> dict[str, Any]:
        return {"device": self.settings.device, "noise": self.settings.noise}

    def model_under(self, settings: Settings, noise_model: Any, ledger: str | Path | None) -> Model:
        """Build the run's model for settings that are already resolved.

        Args:
            settings: From `engine_settings`.
            noise_model: An Aer noise model, or None.
            ledger: The directory that records a real device's jobs, or None.

        Returns:
            The model.

        Raises:
            UsageError: If the back end cannot run the model, or a classical model is given noise.
        """
        if self.ansatz:
            return Model(
                settings, open_engine(self.ansatz, self.inputs, settings, noise_model, ledger), self.heads.outputs
            )
        if noise_model is not None:
            reject_inapplicable_options({"noise": Scope.CIRCUIT})
        return Model(settings, self.family.network(settings, self.inputs.width, self.heads.outputs), self.heads.outputs)

    def task_index(self, task: int | str | None) -> int:
        """Find a task's index in `tasks`.

        Args:
            task: Its name, or its number counted from 1. None is accepted if all tasks share their classes.

        Returns:
            The index, counted from 0.

        Raises:
            UsageError: If `task` identifies no task.
        """
        names = [known.name for known in self.tasks]
        if task is None and (len(names) == 1 or self.settings.heads == "class-incremental"):
            return len(names) - 1
        if str(task) in names:
            return names.index(str(task))
        if str(task).isdecimal() and 1 <= int(str(task)) <= len(names):
            return int(str(task)) - 1
        listed = ", ".join(f"{number} ({name})" for number, name in enumerate(names, 1))
        raise UsageError(f"task={task!r} selects no task; say which task's labels to answer in, with --task: {listed}")

    @property
    def accuracy_matrix(self) -> np.ndarray:
        """Test accuracy: row i is after task i, column j is on task j. NaN stands for unknown."""
        return np.array(self.state.accuracies)

    def results(self) -> dict[str, Any]:
        """Return the metrics of a finished run, ready for JSON. Accuracies are None without test samples."""
        state, matrix, layered = self.state, self.accuracy_matrix, Scope.LAYERS in self.family.scopes
        chance = [1 / len(self.heads.classes(task, task)) for task in range(1, len(self.tasks))]
        quantum = self.settings.circuits * self.ansatz.num_parameters if self.ansatz else 0
        figures = {
            "model": self.settings.model,
            "encoding": self.settings.encoding if self.ansatz else None,
            "strategy": self.strategy_name,
            "scenario": SCENARIOS[self.settings.heads] if len(self.tasks) > 1 else None,
            "seed": self.settings.seed,
            "tasks": [task.name for task in self.tasks],
            "qubits": self.num_qubits if self.ansatz else None,
            "layers": self.settings.layers if layered else None,
            "topology": self.settings.topology if layered else None,
            "circuits": self.settings.circuits if self.ansatz else None,
            "parameters": quantum,
            "classical_parameters": len(state.parameters) - quantum,
            "test_accuracy": metrics.compute_average_accuracy(matrix),
            "validation_accuracy": float(np.mean(state.validation_accuracies or np.nan)),
            "accuracy_matrix": state.accuracies,
            "average_accuracy": metrics.compute_average_accuracy(matrix),
            "backward_transfer": metrics.compute_backward_transfer(matrix),
            "forward_transfer": metrics.compute_forward_transfer(matrix, state.untrained_accuracies or chance),
            "best_steps": state.best_steps,
            "curve_split": self.settings.curve_split,
            "lambdas": [value.tolist() for name, value in state.memory.items() if name.startswith("lambda/")],
            "uses_sketches": any(name.startswith(("sketch/", "probe/")) for name in state.memory),
            "bytes_stored": sum(array.nbytes for array in state.memory.values()),
            "circuit_evaluations": state.circuits,
        }
        return {name: replace_nan(value) for name, value in figures.items()} | state.merit | self.notes

    def history_rows(self) -> list[dict[str, Any]]:
        """Return one row per step, with the accuracies on `curve_split` at the learning curve's points."""
        state = self.state
        rows: list[dict[str, Any]] = [{"step": 0, "task": 1, "loss": None}]
        numbers = 1 + np.searchsorted(state.task_ends, np.arange(len(state.losses)), side="right")
        for step, (number, loss) in enumerate(zip(numbers.tolist(), state.losses, strict=True), 1):
            rows.append({"step": step, "task": number, "loss": loss})
        for step, task, accuracy in state.curve:
            rows[step][f"accuracy_{task + 1}"] = replace_nan(accuracy)
        return rows

    @property
    def history(self) -> pd.DataFrame:
        """`history_rows` as a table."""
        return pd.DataFrame(self.history_rows())

    def plot(self) -> Figure:
        """Return a figure of the loss and of each task's accuracy against the step."""
        return draw_learning_curves([task.name for task in self.tasks], self.state, self.settings.curve_split)

    def to_frame(self) -> pd.DataFrame:
        """Return one task's test metrics beside those of any baselines, or the accuracy matrix of several tasks."""
        names, results = [task.name for task in self.tasks], self.results()
        if len(names) > 1 or not self.finished:
            return pd.DataFrame(
                self.state.accuracies, pd.Index(names[: len(self.state.accuracies)], name="after"), names
            )
        return pd.DataFrame(build_metric_rows(results)).set_index("model")

    def _build_table(self) -> tuple[str, pd.DataFrame]:
        data = self.tasks[0].name if len(self.tasks) == 1 else f"{len(self.tasks)} tasks under {self.strategy_name}"
        width = f", {self.num_qubits} qubits" if self.ansatz else ""
        return f"Run: {self.settings.model}{width}, on {data}, seed {self.settings.seed}", self.to_frame().reset_index()

    def bound_circuit(self, circuit: int = 0) -> QuantumCircuit:
        """Bind the trained parameters to the circuit. Any inputs stay free.

        Args:
            circuit: The index of a wide model's circuit, counted from 0.

        Returns:
            The Qiskit circuit.

        Raises:
            UsageError: If the model is classical, or `circuit` is out of range.
        """
        ansatz = self._require_ansatz()
        if not 0 <= circuit < self.settings.circuits:
            raise UsageError(f"circuit must be from 0 to {self.settings.circuits - 1}, not {circuit}")
        own = self.parameters[circuit * ansatz.num_parameters :]
        return ansatz.circuit.assign_parameters(dict(zip(ansatz.weights, own, strict=False)))

    def fisher_information(self) -> pd.DataFrame:
        """Return the diagonal of the Fisher information at the end of each task.

        It is the one that EWC stored, or else the empirical one of up to 1000 training samples, without noise.

        Returns:
            A table with a row per task and a column per angle.

        Raises:
            UsageError: If the model is classical.
            DataError: If it has to be computed, and the training data is unavailable.
        """
        names = [weight.name for weight in self._require_ansatz().weights]
        if self.settings.circuits > 1:
            names = [f"{circuit}: {name}" for circuit in range(self.settings.circuits) for name in names]
        rows = [self._compute_fisher(index)[: len(names)] for index in range(len(self.state.snapshots))]
        return pd.DataFrame(rows, pd.Index([task.name for task in self.tasks[: len(rows)]], name="task"), names)

    def _compute_fisher(self, index: int) -> np.ndarray:
        stored = self.state.memory.get(f"fisher/{index}")
        # Online EWC keeps only the latest term, which mixes all tasks.
        if stored is not None and "fisher/0" in self.state.memory:
            return stored if stored.ndim == 1 else stored.diagonal()
        model, task = self.model().to_noiseless(), self.tasks[index]
        samples = task.train.subset(min(len(task.train), _FISHER_SAMPLES), self.settings.seed)
        cache, head = model.cache(samples.x, task.encoder, per_sample=True), self.heads.head(index, index)
        return estimate_fisher_information(model, cache, self.state.snapshots[index], head, samples.y)[0]

    def plot_fisher(self) -> Figure:
        """Draw `estimate_fisher_information` on the circuit's layout.

        Returns:
            A figure with a cell for each trained rotation, on its qubits.

        Raises:
            UsageError: If the model is classical.
        """
        table = self.fisher_information()
        return draw_fisher_figure(self._require_ansatz(), self.settings.circuits, list(table.index), table.to_numpy())

    def plot_encoding(self, sample: int | ArrayLike = 0, task: int | str | None = None, **loader: Any) -> Figure:
        """Draw a sample beside its encoding and, for amplitudes, beside the state that the loader prepares.

        Args:
            sample: An array, or the index of a test sample of `task`.
            task: A task's name, or its number counted from 1. Default: the last.
            **loader: The settings `loader` and `loader_cnots`.

        Returns:
            The figure.

        Raises:
            UsageError: If `sample` is out of range, or `task` identifies no task.
        """
        chosen = self.tasks[-1 if task is None else self.task_index(task)]
        if isinstance(sample, Integral) and not 0 <= int(sample) < len(chosen.test):
            raise UsageError(f"{chosen.name} has {len(chosen.test)} test samples, so there is no sample {sample}")
        x = chosen.test.x[int(sample)] if isinstance(sample, Integral) else np.asarray(sample)
        rows, engine = chosen.encoder(x[None]), self.model(**loader).engine
        views = {"sample": x, "encoded": chosen.encoder.seen(rows)[0]}
        if engine and self.inputs.are_states:
            circuit = engine.loader(np.iscomplexobj(rows))
            loaded = circuit.prepared(rows)
            # A state's sign or phase means nothing, so it is turned towards the encoded one.
            loaded = loaded * np.sign(np.vecdot(loaded, rows))
            views[f"{circuit.name} loader, {circuit.cnots} CNOTs"] = chosen.encoder.seen(loaded)[0]
        return draw_sample_figure(views)

    def _require_ansatz(self) -> Ansatz:
        if not self.ansatz:
            raise UsageError(f"{self.settings.model} is classical, so it has no circuit")
        return self.ansatz


def build_metric_rows(results: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A lone task's model, its baselines, and always guessing the commonest class."""
    own = {**results, "parameters": results["parameters"] + results["classical_parameters"]}
    rows = [own, *results.get("baselines", ())]
    if "majority_accuracy" in results:
        present = sum(recall is not None for recall in results["recall"])
        guess = {"test_accuracy": results["majority_accuracy"], "balanced_accuracy": 1 / present, "auc": 0.5}
        rows.append({"model": "commonest class", "parameters": 0, **guess})
    table = []
    for row in rows:
        low, high = row.get("accuracy_interval") or (None, None)
        table.append(
            {name: row.get(name) for name in ("model", "parameters", "test_accuracy")}
            | {"low": low, "high": high}
            | {name: row.get(name) for name in ("balanced_accuracy", "auc")}
        )
    return table


def replace_nan(value: Any) -> Any:
    """JSON has no NaN, so an unknown figure is None."""
    if isinstance(value, list):
        return [replace_nan(item) for item in value]
    return None if isinstance(value, float) and np.isnan(value) else value
