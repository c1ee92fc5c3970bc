"""The model, which gives logits and their derivatives. The trainer and the strategies use only this interface."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from qiskit_qcl.engines.backends.base import Workload
from qiskit_qcl.engines.engine import Engine, open_engine
from qiskit_qcl.engines.meter import Meter
from qiskit_qcl.engines.resolution import NOISELESS, needs_surrogate, resolve_engine
from qiskit_qcl.progress import Progress, ignore_progress
from qiskit_qcl.providers.billed_backend import BilledBackend
from qiskit_qcl.registry import OBJECTIVES
from qiskit_qcl.settings.values import Settings
from qiskit_qcl.simulators.primitives import Evaluation, ReplicaValues, concatenate_replica_values
from qiskit_qcl.training.adaptive import Measured, measure_adaptively
from qiskit_qcl.training.batch_cache import BatchCache
from qiskit_qcl.training.classification_metrics import compute_classification_metrics
from qiskit_qcl.training.readout import Head, Readout, softmax
from qiskit_qcl.training.sample_reuse import SampleReuse


class Model:
    """An engine, or a classical network with the same interface, followed by a readout.

    The parameter vector holds the engine's parameters and then the readout's. New outputs only append parameters.
    """

    def __init__(self, settings: Settings, core: Any, outputs: int, sample_reuse: SampleReuse | None = None) -> None:
        self.settings = settings
        self._core = core
        self.sample_reuse = sample_reuse
        self.engine: Engine | None = core if isinstance(core, Engine) else None
        self.meter = self.engine.meter if self.engine else Meter(settings.seed)
        self.noisy = bool(self.engine and self.engine.backend.noisy)
        self.costs_money = bool(self.engine and self.engine.backend.costs_money)
        self.metered = bool(self.engine and self.engine.backend.metered)
        self.takes_states = not self.engine or self.engine.inputs.are_states
        self.objective = OBJECTIVES.load(settings.objective)()
        self.readout = Readout(
            core.num_outputs,
            outputs,
            settings.logit_scale,
            born=settings.link == "born",
            trained=settings.readout == "linear",
        )
        # The shift rule counts the circuits that it runs. An adjoint pass counts as one per sample.
        self._circuits_per_sample = self.engine.circuits if self.engine and settings.gradient == "adjoint" else 0

    def with_engine_settings(self, *, keep_noise_model: bool = True, **changes: Any) -> Model:
        """Return the same model with the engine settings in `changes`."""
        if not self.engine:
            return Model(self.settings, self._core, self.readout.outputs)
        backend = self.engine.backend
        noise_model = backend.noise_model if keep_noise_model else None
        settings, _ = resolve_engine(self.settings.replace(**changes), noise_model)
        engine = open_engine(backend.ansatz, self.engine.inputs, settings, noise_model, backend.ledger)
        return Model(settings, engine, self.readout.outputs, self.sample_reuse)

    def to_noiseless(self, **changes: Any) -> Model:
        """Return the same model in noiseless, exact simulation, where trial runs are cheap."""
        backend = self.engine.backend.noiseless_twin if self.engine else None
        return self.with_engine_settings(keep_noise_model=False, **NOISELESS | {"backend": backend} | changes)

    def to_device_simulation(self) -> Model | None:
        """Return the same model under its real device's noise model, or None if there is none that can be simulated."""
        if self.engine and (backend := self.engine.backend.prediction()):
            return Model(backend.settings, Engine(backend, self.engine.inputs), self.readout.outputs)
        return None

    def spending(self) -> dict[str, Any]:
        """Return the QPU usage of the jobs that the model has sent to a real device."""
        return self.engine.backend.spending() if self.engine else {}

    @cached_property
    def evaluation_model(self) -> Model:
        """The model that measures accuracy. If this one trains on a surrogate of shot noise, it samples real shots."""
        if self.settings.gradient == "adjoint" and needs_surrogate(self.settings):
            return self.with_engine_settings(gradient=None)
        return self

    @cached_property
    def unmetered(self) -> Model:
        """The same model without its QPU budget, so that its work in a simulation is not counted."""
        return self.with_engine_settings(max_qpu_seconds=None) if self.metered else self

    @property
    def num_parameters(self) -> int:
        return self._core.num_parameters + self.readout.num_parameters

    def starting_point(self) -> np.ndarray:
        """Return the seeded initial parameters."""
        rng = np.random.default_rng([self.settings.seed, 0, 0, 1])
        core_parameters = self._core.starting_point(rng)
        readout_parameters = rng.normal(0, 0.1 / np.sqrt(self.readout.observables), self.readout.num_parameters)
        return np.append(core_parameters, readout_parameters)

    def cache(
        self,
        x: np.ndarray,
        encode: Callable[[np.ndarray], np.ndarray] = np.asarray,
        steps: int = 0,
        *,
        per_sample: bool = False,
    ) -> BatchCache:
        """Create a cache for samples that will be trained on for `steps`. Without `encode`, `x` is encoded already."""
        workload = Workload(len(x), min(len(x), self.settings.batch_size), steps, np.iscomplexobj(x), per_sample)
        return BatchCache(self._core.estimator(workload), x, encode)

    def forward(self, cache: BatchCache, rows: np.ndarray, parameters: np.ndarray, head: Head) -> Logits:
        """Run one forward pass on the samples of `cache` with indices `rows`."""
        core_parameter_count = self._core.num_parameters
        evaluation = cache.estimator.evaluate(cache.get_inputs(rows), parameters[:core_parameter_count])
        self.meter.circuits += self._circuits_per_sample * len(rows)
        return Logits(evaluation, self.readout, parameters[core_parameter_count:], head)

    def outputs(
        self, cache: BatchCache, parameters: np.ndarray, head: Head, progress: Progress = ignore_progress
    ) -> Outputs:
        """Evaluate all samples of `cache`, with adaptive shots and stored measurements where they apply."""
        measure = partial(self._measure_rows, cache, parameters, head, progress)
        core_parameters, readout_parameters = np.split(parameters, [self._core.num_parameters])
        shots = self.settings.shot_count

        def measure_rows(rows: np.ndarray) -> Measured:
            if not (shots and self.settings.adaptive):
                return measure(rows, shots)
            compute_margins = partial(self._compute_margins, readout_parameters, head)
            return measure_adaptively(
                len(rows), shots, lambda subset, count: measure(rows[subset], count), compute_margins
            )

        if self.sample_reuse and self.engine and isinstance(self.engine.backend, BilledBackend):
            samples = cache.iterate_encoded()
            measured = self.sample_reuse.measure_samples(self.engine.backend, core_parameters, samples, measure_rows)
        else:
            measured = measure_rows(np.arange(len(cache)))
        logits = self.readout.logits(measured.values, readout_parameters, head)
        return Outputs(
            softmax(logits), logits, measured.values, measured.variances, head, measured.shots, measured.by_copy
        )

    def _measure_rows(
        self,
        cache: BatchCache,
        parameters: np.ndarray,
        head: Head,
        progress: Progress,
        rows: np.ndarray,
        shots: int | None,
    ) -> Measured:
        values, variances, by_copy = [], [], []
        with self.meter.at(shots):
            for chunk in cache.iter_chunks(rows):
                evaluation = self.forward(cache, chunk, parameters, head).evaluation
                values.append(evaluation.values)
                variances.append(np.broadcast_to(evaluation.variances, evaluation.values.shape))
                by_copy.append(evaluation.by_copy)
                progress("evaluating", sum(map(len, values)), len(rows))
        return Measured(
            np.vstack(values), np.vstack(variances), np.full(len(rows), shots or 0), concatenate_replica_values(by_copy)
        )

    def _compute_margins(self, readout_parameters: np.ndarray, head: Head, measured: Measured) -> np.ndarray:
        # A plan has to allow for the maximum usage, which is reached when every sample stays uncertain.
        if self.engine and not self.engine.backend.gives_results:
            return np.zeros(len(measured.values))
        return self.readout.compute_margins(measured.values, measured.variances, readout_parameters, head)


@dataclass(frozen=True)
class Outputs:
    """A model's outputs, with a row per sample."""

    probabilities: np.ndarray
    logits: np.ndarray
    expectations: np.ndarray
    variances: np.ndarray
    """The shot-noise variances of the expectations."""
    head: Head
    shots: np.ndarray
    """The shots of each sample, or 0 for exact values."""
    by_copy: Sequence[ReplicaValues]
    """The values of each replica, if several ran. With adaptive shots, they are those of the first round."""

    def compute_correct_mask(self, labels: np.ndarray) -> np.ndarray:
        """Return whether each sample's most probable class is its label. `labels` are indices within the task."""
        return self.probabilities.argmax(axis=1) == labels + self.head.first_class

    def compute_accuracy(self, labels: np.ndarray) -> float:
        """Return the fraction of samples that are classified correctly."""
        return float(np.mean(self.compute_correct_mask(labels)))

    def compute_classification_metrics(self, labels: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
        """Return the classification metrics. `classes` names the columns of `probabilities`."""
        return compute_classification_metrics(self.probabilities, labels + self.head.first_class, classes)


class Logits:
    """The result of one forward pass. `values` holds the logits, of shape (batch, classes).

    The methods backpropagate `by_logit`, the gradient of a scalar function with respect to the logits.

    Examples:
        >>> class Looking(qcl.Strategy):
        ...     def remember(self, lesson, parameters, memory):
        ...         logits = lesson.logits(parameters, lesson.batch(0))
        ...         print(logits.values.shape, logits.gradient(logits.values).shape)
        >>> run = qcl.train_continual(["mnist-5k:2,8"], strategy=Looking(), steps=1)
        (32, 2) (248,)
    """

    def __init__(self, evaluation: Evaluation, readout: Readout, parameters: np.ndarray, head: Head) -> None:
        self.evaluation = evaluation
        self._readout = readout
        self._parameters = parameters
        self._head = head
        self.values = readout.logits(evaluation.values, parameters, head)

    def gradient(self, by_logit: np.ndarray) -> np.ndarray:
        """Backpropagate to the parameters, and sum over the batch.

        Args:
            by_logit: The gradient with respect to the logits, of shape (batch, classes).

        Returns:
            The gradient, of shape (parameters,).
        """
        gradient = self.evaluation.gradient(self._compute_value_gradient(by_logit))
        if not self._readout.trained:
            return gradient
        return np.concatenate([gradient, self._compute_readout_gradient(by_logit, summed=True)])

    def sample_gradients(self, by_logit: np.ndarray) -> np.ndarray:
        """Backpropagate to the parameters for each sample.

        Args:
            by_logit: The gradient with respect to the logits, of shape (batch, classes).

        Returns:
            The gradients, of shape (batch, parameters).
        """
        gradients = self.evaluation.sample_gradients(self._compute_value_gradient(by_logit))
        if not self._readout.trained:
            return gradients
        return np.hstack([gradients, self._compute_readout_gradient(by_logit, summed=False)])

    def squared_gradients(self, by_logit: np.ndarray) -> np.ndarray:
        """Sum the squares of `sample_gradients` over the batch.

        Args:
            by_logit: The gradient with respect to the logits, of shape (batch, classes).

        Returns:
            The sums, of shape (parameters,).
        """
        readout_squares = np.sum(self._compute_readout_gradient(by_logit, summed=False) ** 2, axis=0)
        return np.concatenate(
            [self.evaluation.squared_gradients(self._compute_value_gradient(by_logit)), readout_squares]
        )

    def _compute_value_gradient(self, logit_gradient: np.ndarray) -> np.ndarray:
        return self._readout.pull_back(self.evaluation.values, self._parameters, self._head, logit_gradient)

    def _compute_readout_gradient(self, logit_gradient: np.ndarray, summed: bool) -> np.ndarray:
        return self._readout.compute_parameter_gradients(
            self.evaluation.values, self._head, logit_gradient, summed=summed
        )
