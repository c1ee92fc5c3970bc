"""A training that is set up: its identity, the stored run that it continues, and the learning of its tasks."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from qiskit_qcl.continual.lesson import assign_distinct_names
from qiskit_qcl.continual.sequence import Checkpoint, TaskSequence
from qiskit_qcl.continual.tasks import Task
from qiskit_qcl.encoding.fit_cache import use_disk_cache
from qiskit_qcl.engines.resolution import resolve_engine
from qiskit_qcl.errors import QclError
from qiskit_qcl.progress import ignore_progress
from qiskit_qcl.providers.billed_backend import BilledBackend
from qiskit_qcl.registry import BACKENDS
from qiskit_qcl.runs import folder as files
from qiskit_qcl.runs import identity
from qiskit_qcl.runs.baselines import evaluate_baselines, require_splits
from qiskit_qcl.runs.evaluation import describe_device_results, describe_engine
from qiskit_qcl.runs.ownership import read_record
from qiskit_qcl.runs.record import (
    CHECKPOINT,
    LEDGERS,
    RECORD,
    STAGING,
    build_run_from_record,
    get_run_directory,
    get_training_ledger,
)
from qiskit_qcl.runs.request import Request
from qiskit_qcl.runs.run import Run
from qiskit_qcl.runs.set_up import create_run
from qiskit_qcl.settings.rules import Scope
from qiskit_qcl.settings.values import reject_inapplicable_options
from qiskit_qcl.storage import read_json, write_json
from qiskit_qcl.training.model import Model
lazy from qiskit_qcl.providers.ibm.submission import SubmissionBlockedError, block_submissions
lazy from qiskit_qcl.runs.allocation import build_pacing

_BUDGET_NOTES = ("planned_seconds", "requested_seconds")
# Allows for another processor's rounding.
_REPLAY_TOLERANCE = 1e-6
_UNLIMITED_SECONDS = 1e12


class Training:
    """A run that is set up, but not yet trained. With `stored`, it is that run again, as it was begun."""

    def __init__(self, request: Request, stored: Run | None = None) -> None:
        self.request, self.strategy = request, request.strategy()
        self.run, self.scopes = create_run(request, stored)
        self.is_resumed = False
        self.has_stored_settings = stored is not None
        self.output_directory: Path | None = None
        """Set once the training has been matched with what that directory holds."""
        self.max_steps: list[int] | None = None
        """For each task, the steps that a paid training's plan stated."""
        if own := request.own_strategy:
            self.run.notes["strategy"] = request.strategy_name or assign_distinct_names([own])[id(own)]
        if self.run.settings.baselines:
            require_splits(self.run)
        self._compute_identity()

    def _compute_identity(self) -> None:
        self.run.notes["parts"] = identity.hash_run_components(self.run, self.request.own_strategy)
        self.run.notes["identity"] = identity.compute_identity(self.run, self.scopes)

    def warm_start_from(self, run: Run) -> None:
        """Go on with that run's last task, for which this one's last stands, from its parameters and its history."""
        state = self.run.state
        state.parameters, state.losses, state.curve = run.parameters.copy(), [*run.state.losses], [*run.state.curve]
        state.draws, state.circuits = run.state.draws, run.state.circuits
        self.run.trained_on = {**run.trained_on, **self.run.trained_on}
        # With the same seed, every call would see the same first batches.
        self.run.settings = self.run.settings.replace(seed=self.run.settings.seed + len(state.losses))
        self._compute_identity()

    @property
    def identity(self) -> str:
        return self.run.notes["identity"]

    @property
    def idle(self) -> dict[str, Scope]:
        return self.request.idle(self.scopes)

    def checked(self) -> Training:
        """Refuse a setting that would do nothing."""
        reject_inapplicable_options(self.idle)
        return self

    def ledger(self, folder: Path) -> Path:
        return get_training_ledger(folder.expanduser(), self.identity)

    @property
    def is_billed(self) -> bool:
        """Whether its jobs are charged to a quota, and so are planned first."""
        return Scope.PAID in self.scopes and issubclass(BACKENDS.load(self.run.settings.backend), BilledBackend)

    def find_matching_run(self, folder: Path) -> Training | None:
        """This training with the settings, encodings and identity of the folder's run, if that is the same run."""
        with suppress(QclError):
            record = read_record(folder)
            if not record:
                return None
            needs_replay = identity.has_bytecode_digest(self.run, self.request.own_strategy, record)
            if not (needs_replay or identity.has_same_components(self.run, self.strategy, record)):
                return None
            stored = build_run_from_record(record, folder)
            if "format_1" in record and self._has_new_defaults and not self.request.as_stored:
                return Training(replace(self.request, as_stored=True)).find_matching_run(folder)
            if len(stored.tasks) != len(self.run.tasks):
                return None
            if not identity.has_same_settings(self.run, self.scopes, stored, record):
                # The same options in another spelling agree only under the budget that the quota left.
                was_resized = self.request.budget and stored.notes.get("requested_seconds") == self.request.budget
                if not was_resized:
                    return None
                return self.resize_budget(stored.notes["planned_seconds"]).find_matching_run(folder)
            training = self if identity.is_resolved_identically(self.run, stored) else Training(self.request, stored)
            if identity.has_same_data(training.run, stored) and (
                not needs_replay or training._reproduces_checkpoint(stored)
            ):
                training.run.notes["identity"] = stored.notes["identity"]
                training.run.notes |= {name: stored.notes[name] for name in _BUDGET_NOTES if name in stored.notes}
                training.is_resumed = True
                return training
            if not self.request.legacy_reader:
                return Training(replace(self.request, legacy_reader=True)).find_matching_run(folder)
        return None

    def _reproduces_checkpoint(self, stored: Run) -> bool:
        """Return whether this training, repeated up to the checkpoint of `stored`, has that run's state.

        A paid run is replayed from its ledger, and sends nothing. A match is recorded, so that it is checked once.
        """
        assert stored.folder
        expected = files.read_checkpoint(stored.folder) if (stored.folder / CHECKPOINT).exists() else Checkpoint()
        clone, ledger = self.clone(), None
        if Scope.PAID in self.scopes:
            clone.run.settings = clone.run.settings.replace(max_qpu_seconds=_UNLIMITED_SECONDS)
            clone.max_steps = count_task_steps(expected, len(self.run.tasks), self.run.settings.steps)
            ledger = get_training_ledger(get_run_directory(stored.folder), stored.notes["identity"])

        def stop_at_checkpoint(force_checkpoint: bool) -> None:
            if _get_progress(clone.run.state) >= _get_progress(expected):
                raise _ReplayComplete

        if expected.losses:
            with suppress(_ReplayComplete, SubmissionBlockedError), block_submissions():
                clone.learn_tasks(clone.build_model(ledger), stop_at_checkpoint, follows_quota=False)
            if not _is_same_state(clone.run.state, expected):
                return False
        with suppress(OSError):
            record = read_json(stored.folder / RECORD)
            record["notes"]["parts"] = self.run.notes["parts"]
            write_json(stored.folder / RECORD, record)
        return True

    @property
    def _has_new_defaults(self) -> bool:
        """Whether the same request gave a run of another kind in format 1."""
        fills_the_device = self.run.settings.circuits > 1 and "circuits" not in self.request.given
        wider = fills_the_device or self.run.settings.heads == "class-incremental"
        return Scope.PAID in self.scopes or (wider and Scope.METERED not in self.scopes)

    def find_previous(self, folder: Path, overwrite: bool) -> tuple[Training, Path] | None:
        """Return this training as it was begun in `folder`, and the directory that holds its record and checkpoint.

        `overwrite` makes a simulated run begin anew. A paid one never does, and is also found after it was replaced.
        """
        if Scope.PAID in self.scopes:
            directories = [folder, folder / STAGING, *sorted((folder / LEDGERS).glob("train-*"))]
        else:
            directories = [folder / STAGING if overwrite else folder]
        directories.sort(key=lambda directory: not (directory / CHECKPOINT).exists())
        for directory in directories:
            if training := self.find_matching_run(directory):
                return training, directory
        return None

    def simulate_training(self, budget: float) -> Run:
        """The run as a simulation of its device would end it. Nothing is learnt from it for the real one."""
        clone = self.clone()
        simulated = clone.run.settings.replace(baselines=False, backend="exact", max_qpu_seconds=budget)
        clone.run.settings, clone.request = resolve_engine(simulated, training=True)[0], self.request
        return clone.train_in_memory()

    def train_in_memory(self) -> Run:
        """Train without a run directory."""
        self.learn_tasks(self.build_model(None), lambda force_checkpoint: None)
        self.add_baselines(self.run)
        return self.run

    def resize_budget(self, seconds: float) -> Training:
        """Return this training with its open settings chosen for `seconds`. Its spending limit stays as it is."""
        resized = Training(replace(self.request, asked={**self.request.asked, "max_qpu_seconds": seconds}))
        resized.run.settings = resized.run.settings.replace(max_qpu_seconds=self.run.settings.max_qpu_seconds)
        resized.run.notes["requested_seconds"] = self.request.budget
        resized.run.label_values = self.run.label_values
        return resized

    def clone(self) -> Training:
        """Return a copy that can be trained, without progress reports, and leaves this one unchanged."""
        clone = copy.copy(self)
        clone.run = replace(self.run, state=copy.deepcopy(self.run.state), notes=dict(self.run.notes))
        clone.strategy, clone.request = copy.deepcopy(self.strategy), replace(self.request, progress=ignore_progress)
        return clone

    def add_baselines(self, run: Run) -> bool:
        """Whether they were asked for."""
        if self.run.settings.baselines:
            run.notes["baselines"] = evaluate_baselines(run, self.request.progress)
        return self.run.settings.baselines

    def build_model(self, ledger: Path | None) -> Model:
        run = self.run
        model = run.model_under(run.settings, run.noise_model, ledger)
        run.state.extend_parameters(model.starting_point())
        is_inherited = bool(self.request.start) and "class_weight" not in self.request.asked
        self._build_sequence(model).check(is_class_weight_stored=self.is_resumed or is_inherited)
        return model

    def _build_sequence(
        self, model: Model, save: Callable[[bool], None] = lambda force_checkpoint: None
    ) -> TaskSequence:
        run = self.run
        return TaskSequence(model, run.tasks, run.heads, self.strategy, run.state, self.request.progress, save)

    def learn_tasks(
        self, model: Model, save: Callable[[bool], None], resumes: bool = False, *, follows_quota: bool = True
    ) -> None:
        run, start = self.run, self.request.start
        new_strategy = start and run.continual and run.settings.strategy not in ("none", start.settings.strategy)
        # BLAS's rounding depends on its thread count, and its idle threads spin on the cores that ours need.
        with threadpool_limits(1, "blas"), use_disk_cache(run.has_public_data):
            sequence = self._build_sequence(model, save)
            if run.settings.allocated:
                past = len(start.tasks) if start and run.continual else 0
                budget = run.settings.max_qpu_seconds or run.notes["planned_seconds"]
                sequence.pacing = replace(build_pacing(run, budget, self.scopes, past), max_steps=self.max_steps)
                if follows_quota and model.engine and isinstance(model.engine.backend, BilledBackend):
                    sequence.pacing = replace(sequence.pacing, get_limit_seconds=model.engine.backend.get_limit_seconds)
                if self.max_steps and run.state.step:
                    planned_steps = self.max_steps[len(run.state.task_ends)]
                    run.state.steps = min(run.state.steps or planned_steps, planned_steps)
            sequence.train_tasks(range(len(start.tasks)) if start and new_strategy and not resumes else ())
            run.notes |= describe_engine(model.evaluation_model, run.tasks)
            if model.costs_money:
                tested = [_truncate_test_split(task, run.settings.tested_samples) for task in run.tasks]
                run.notes |= describe_device_results(model, run, tested, run.state.accuracies[-1])
            run.notes |= model.spending()


class _ReplayComplete(Exception):
    """Ends a replay once it has reached the stored checkpoint."""


def _get_progress(state: Checkpoint) -> tuple[int, int]:
    return len(state.losses), len(state.task_ends)


def _is_same_state(actual: Checkpoint, expected: Checkpoint) -> bool:
    if _get_progress(actual) != _get_progress(expected) or actual.memory.keys() != expected.memory.keys():
        return False
    pairs = [(actual.parameters, expected.parameters)]
    pairs += [(array, expected.memory[name]) for name, array in actual.memory.items()]
    return all(np.shape(a) == np.shape(b) and np.allclose(a, b, atol=_REPLAY_TOLERANCE) for a, b in pairs)


def _truncate_test_split(task: Task, count: int | None) -> Task:
    test = task.test_if_any()
    return replace(task, splits={**task.splits, "test": test.take(np.arange(len(test))[:count])}) if test else task


def count_task_steps(state: Checkpoint, task_count: int, default: int) -> list[int]:
    """Return the number of steps of each finished task, and `default` for each other one."""
    step_counts = np.diff([0, *state.task_ends]).tolist()
    return step_counts + [default] * (task_count - len(step_counts))
