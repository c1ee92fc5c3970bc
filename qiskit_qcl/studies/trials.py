"""Training runs as grid jobs."""

import copy
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from cachetools import LRUCache

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.data.dataset import Dataset
from qiskit_qcl.data.named import reject_repeated_permutation
from qiskit_qcl.digests import compute_digest
from qiskit_qcl.errors import UsageError
from qiskit_qcl.progress import Progress, ignore_progress
from qiskit_qcl.registry import CUSTOM
from qiskit_qcl.runs.circuit_identity import describe_circuit
from qiskit_qcl.runs.request import Request
from qiskit_qcl.runs.set_up import load_data
from qiskit_qcl.runs.training import train_continual
from qiskit_qcl.settings.groups import DataSettings, TableSettings
from qiskit_qcl.settings.rules import Scope
from qiskit_qcl.settings.values import Settings, find_out_of_scope, list_setting_names, reject_inapplicable_options
from qiskit_qcl.studies.grid import DeferredArgument, GridJob

_DATA_SETTINGS = list_setting_names(DataSettings, TableSettings)
_LABEL_SETTINGS = ("model", "strategy", "lambda_", "learning_rate", "device", "noise", "seed")
_DATASET_CACHE_SIZE = 6


class TrainingJobFactory:
    """Creates training jobs. It loads their data in the calling process, and identifies it by a digest."""

    def __init__(self, progress: Progress = ignore_progress) -> None:
        self._progress = progress
        self._dataset_cache: LRUCache[tuple, Dataset] = LRUCache(_DATASET_CACHE_SIZE)
        self._digests: dict[tuple, str] = {}
        self._inapplicable_options: dict[str, Scope] = {}
        self._used_options: set[str] = set()

    def create_job(self, tasks: Sequence[str], options: Mapping[str, Any]) -> GridJob:
        """Validate `options` and create the job that trains on `tasks`, without the inapplicable options."""
        reject_repeated_permutation(tasks)
        request = Request.read(tasks, options, continual=len(tasks) > 1)
        data = [self._create_dataset_argument(task, request.unresolved) for task in tasks]
        resolved, scopes = request.resolve([argument.fetch() for argument in data])
        if Scope.PAID in scopes:
            raise UsageError("a grid does not run on ibm, where each run needs its own budget; use qcl train")
        unused = find_out_of_scope(scopes)
        self._inapplicable_options |= request.idle(scopes)
        self._used_options |= request.asked.keys() - unused.keys()
        if "keep_samples" in request.asked:
            raise UsageError("keep_samples would do nothing here: a grid keeps no runs")

        excluded = {*unused, *_DATA_SETTINGS}
        settings = {name: value for name, value in request.asked.items() if name not in excluded and value != CUSTOM}
        if resolved.calibration:
            # The worker must not choose the newest calibration itself, or the cell's key would not cover it.
            settings["calibration"] = resolved.calibration
        label_parts = [
            f"{name.strip('_')} {settings[name]}" for name in _LABEL_SETTINGS if settings.get(name) is not None
        ]
        circuit = request.custom and DeferredArgument(
            compute_digest(describe_circuit(request.custom)), lambda: request.custom
        )
        if custom_strategy := request.own_strategy:
            settings["strategy"] = custom_strategy
        arguments = {"tasks": data, "settings": settings, "circuit": circuit}
        return GridJob(run_trial, arguments, ", ".join([" > ".join(tasks), *label_parts]))

    def validate_applicability(self) -> None:
        """Reject any option that applies to none of the jobs created so far."""
        reject_inapplicable_options(
            {name: scope for name, scope in self._inapplicable_options.items() if name not in self._used_options}
        )

    def _create_dataset_argument(self, spec: str, settings: Settings) -> DeferredArgument:
        key = (
            spec,
            settings.seed,
            settings.image_size,
            settings.crop,
            *(getattr(settings, name) for name in _DATA_SETTINGS),
        )
        fetch = partial(self._load_dataset, key, spec, settings)
        if key not in self._digests:
            data = fetch()
            self._digests[key] = compute_digest(data.name, data.labels, data.columns, data.splits)
        return DeferredArgument(self._digests[key], fetch)

    def _load_dataset(self, key: tuple, spec: str, settings: Settings) -> Dataset:
        if key not in self._dataset_cache:
            self._dataset_cache[key] = load_data(spec, settings, self._progress)
        return self._dataset_cache[key]


# The names of this function and its parameters are part of stored cache keys.
def run_trial(tasks: Sequence[Dataset], settings: dict[str, Any], circuit: Ansatz | None) -> dict[str, Any]:
    """Train on `tasks`, and return the run's results with its learning `curve` as rows of step, task and accuracy."""
    options = dict(settings)
    if circuit:
        options["model"] = circuit
    if len(tasks) == 1:
        options["strategy"] = "none"
    # A strategy object may have mutable state, and jobs must not depend on each other.
    run = train_continual(tasks, **copy.deepcopy(options))
    return run.results() | {"curve": [point for point in run.state.curve if not math.isnan(point[2])]}
