"""The one place where a back end, a loader, error mitigation and a gradient rule are put together."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.encoding.inputs import Amplitudes, Angles, Inputs
from qiskit_qcl.encoding.loaders import Loader
from qiskit_qcl.engines.backends.base import Backend, Workload
from qiskit_qcl.engines.combination import Combination
from qiskit_qcl.engines.failover import FailoverEstimator
from qiskit_qcl.engines.inputs import AfterLoader, ByAmplitudes, FeatureMap, PerSample, build_loader
from qiskit_qcl.engines.packed import build_packed_estimator
from qiskit_qcl.engines.resolution import (
    ENGINE_SETTINGS,
    find_inapplicable_options,
    is_metered,
    needs_surrogate,
    resolve_engine,
)
from qiskit_qcl.engines.sampling import SampledEstimator
from qiskit_qcl.engines.shift import FISHER_SHOTS, ShiftRule
from qiskit_qcl.engines.surrogate import Surrogate, fit_noise_response
from qiskit_qcl.engines.wide import MultiCircuitEstimator
from qiskit_qcl.errors import DataError, UsageError
from qiskit_qcl.hardware.experiment import Experiment, build_experiments
from qiskit_qcl.hardware.mitigation import ZERO_NOISE_WEIGHTS, mitigate_outcome_values
from qiskit_qcl.registry import BACKENDS, STAND_IN
from qiskit_qcl.settings.groups import EngineOptions
from qiskit_qcl.settings.help import expand_settings_signature
from qiskit_qcl.settings.rules import OFF
from qiskit_qcl.settings.values import Settings, reject_inapplicable_options, validate_options
from qiskit_qcl.simulators.primitives import CircuitEstimator, Estimator, Evaluation

# The default loader is faithful, and fitting it to more samples than this would take longer than training.
_MAX_FITTED_SAMPLES = 5000
# Beyond this, a data set's noisy states no longer fit the batch cache, and every step would load its samples anew.
_MAX_QUBITS_TRAINED_EXACTLY = 8


class Engine:
    """The expectation values <x| U(theta)^dagger O U(theta) |x> of an ansatz, and their derivatives.

    `make_engine` builds one. States are rows of 2^qubits amplitudes, where qubit 0 is the lowest bit of the index, and
    `theta` is in the order of `ansatz.weights`. If the ansatz has inputs, rows of their values stand for the states.
    An engine can be pickled.

    Examples:
        >>> engine = qcl.make_engine(qcl.generic(num_qubits=2, layers=1))
        >>> engine.expectations([[0, 1, 0, 0]], theta=np.zeros(6))
        array([[-1.,  1.]])
    """

    def __init__(self, backend: Backend, inputs: Inputs) -> None:
        self.backend, self.inputs = backend, inputs
        self.ansatz, self.settings, self.meter = backend.ansatz, backend.settings, backend.meter
        self.circuits = self.settings.circuits or 1
        self.num_parameters = self.circuits * self.ansatz.num_parameters
        self.num_outputs = self.circuits * len(self.ansatz.observables)
        self._adjoint = self.settings.gradient == "adjoint"
        self._shots = None if self._adjoint else self.settings.shot_count
        self.copies = 1
        """How many have run side by side on a device."""
        self._loaders: dict[bool, Loader] = {}
        self._measured: dict[tuple[bool, bool], list[tuple[float, CircuitEstimator]]] = {}
        self._responses: dict[bool, tuple[np.ndarray, np.ndarray]] = {}
        self._latest: tuple[Workload, Estimator] | None = None
        backend.check()
        if not backend.runs_the_loader:
            self.estimator(Workload(0))

    def __reduce__(self) -> tuple[Any, ...]:
        """Simulators hold buffers and locks, so they are built anew. The meter keeps the shots on their course."""
        backend = self.backend
        arguments = self.ansatz, self.inputs, self.settings, backend.noise_model, backend.ledger
        return open_engine, arguments, vars(self.meter)

    def __setstate__(self, meter: dict[str, Any]) -> None:
        vars(self.meter).update(meter)

    def expectations(self, states: ArrayLike, theta: ArrayLike) -> np.ndarray:
        """Compute the expectation values.

        Args:
            states: Normalised states, (batch, 2^qubits), or the values of the ansatz's inputs, (batch, inputs).
            theta: The parameters, in the order of `ansatz.weights`.

        Returns:
            An array of shape (batch, observables).

        Raises:
            DataError: If `states` has the wrong shape, or a row is not a valid input.
            UsageError: If `theta` has the wrong shape or a value that is not finite.
        """
        return np.concatenate([evaluation.values for evaluation in self.evaluations(states, theta)])

    def jacobian(self, states: ArrayLike, theta: ArrayLike) -> np.ndarray:
        """Compute each expectation value's derivatives with respect to the parameters.

        Args:
            states: Normalised states, (batch, 2^qubits), or the values of the ansatz's inputs, (batch, inputs).
            theta: The parameters, in the order of `ansatz.weights`.

        Returns:
            An array of shape (batch, observables, parameters).

        Raises:
            DataError: If `states` has the wrong shape, or a row is not a valid input.
            UsageError: If `theta` has the wrong shape or a value that is not finite.
        """
        return np.concatenate([part.jacobian() for part in self.evaluations(states, theta, self.num_outputs)])

    def input_jacobian(self, states: ArrayLike, theta: ArrayLike) -> np.ndarray:
        """Compute each expectation value's derivatives with respect to its sample's inputs.

        Args:
            states: Normalised states, (batch, 2^qubits), or the values of the ansatz's inputs, (batch, inputs).
            theta: The parameters, in the order of `ansatz.weights`.

        Returns:
            An array of shape (batch, observables, inputs).

        Raises:
            DataError: If `states` has the wrong shape, or a row is not a valid input.
            UsageError: If `theta` is invalid, or the engine has no input gradients.
        """
        parts = self.evaluations(states, theta, self.num_outputs, by_inputs=True)
        return np.concatenate([part.jacobian()[:, :, self.num_parameters :] for part in parts])

    def gradient(self, states: ArrayLike, theta: ArrayLike, weights: ArrayLike) -> np.ndarray:
        """Compute the gradient of `sum(weights * expectations)` in one backward sweep.

        Args:
            states: Normalised states, (batch, 2^qubits), or the values of the ansatz's inputs, (batch, inputs).
            theta: The parameters, in the order of `ansatz.weights`.
            weights: The factor of each expectation value, (batch, observables).

        Returns:
            An array of shape (parameters,).

        Raises:
            DataError: If `states` has the wrong shape, or a row is not a valid input.
            UsageError: If `theta` or `weights` has the wrong shape, or `theta` has a value that is not finite.
        """
        total = np.zeros(self.num_parameters)
        for evaluation, rows in with_weights(
            self.evaluations(states, theta, 1), self._validate_weights(states, weights)
        ):
            total += evaluation.gradient(rows)
        return total

    def input_gradient(self, states: ArrayLike, theta: ArrayLike, weights: ArrayLike) -> np.ndarray:
        """Compute the gradient of `sum(weights * expectations)` with respect to each sample's inputs.

        Args:
            states: Normalised states, (batch, 2^qubits), or the values of the ansatz's inputs, (batch, inputs).
            theta: The parameters, in the order of `ansatz.weights`.
            weights: The factor of each expectation value, (batch, observables).

        Returns:
            An array of shape (batch, inputs).

        Raises:
            DataError: If `states` has the wrong shape, or a row is not a valid input.
            UsageError: If `theta` or `weights` is invalid, or the engine has no input gradients.
        """
        parts = with_weights(
            self.evaluations(states, theta, 1, by_inputs=True), self._validate_weights(states, weights)
        )
        return np.concatenate([part.sample_gradients(rows)[:, self.num_parameters :] for part, rows in parts])

    def _validate_weights(self, states: ArrayLike, weights: ArrayLike) -> np.ndarray:
        rows, expected = np.array(weights, dtype=float, ndmin=2), (len(np.atleast_2d(states)), self.num_outputs)
        if rows.shape != expected:
            raise UsageError(f"expected weights of shape {expected}, got {rows.shape}")
        return rows

    def evaluations(
        self, states: ArrayLike, theta: ArrayLike, sweeps: int = 0, *, by_inputs: bool = False, trusted: bool = False
    ) -> Iterator[Evaluation]:
        """Run forward passes over chunks of the states that fit in memory.

        Args:
            states: Normalised states, (batch, 2^qubits), or the values of the ansatz's inputs, (batch, inputs).
            theta: The parameters, in the order of `ansatz.weights`.
            sweeps: How many backward sweeps will follow each pass, by which the cheapest method is selected.
            by_inputs: Append the derivatives with respect to the inputs to those with respect to the parameters.
            trusted: Skip the validation of `states`, because they come from an encoder.

        Yields:
            One evaluation per chunk, in order.

        Raises:
            DataError: If `states` has the wrong shape, or a row is not a valid input.
            UsageError: If `theta` has the wrong shape or a value that is not finite.
        """
        batch, values = np.atleast_2d(states), np.array(theta, dtype=float)
        if batch.ndim != 2 or batch.shape[1] != self.inputs.width or not len(batch):
            kind = "states" if self.inputs.are_states else "inputs"
            raise DataError(f"expected {kind} of shape (batch, {self.inputs.width}), got {batch.shape}")
        if values.shape != (self.num_parameters,):
            raise UsageError(f"expected {self.num_parameters} parameters, got shape {values.shape}")
        if not np.isfinite(values).all():
            raise UsageError(f"parameter {np.flatnonzero(~np.isfinite(values))[0]} is not finite")
        estimator = self.estimator(
            Workload(len(batch), len(batch), sweeps, np.iscomplexobj(batch), by_inputs=by_inputs)
        )
        size = estimator.chunk_size(batch)
        for start in range(0, len(batch), size):
            rows = batch[start : start + size]
            yield estimator.evaluate(estimator.prepare(rows if trusted else self.inputs.checked(rows, start)), values)

    def starting_point(self, rng: np.random.Generator) -> np.ndarray:
        """Draw initial parameters.

        Args:
            rng: The source of randomness.

        Returns:
            Normally distributed angles with the standard deviation `start_spread`.
        """
        return rng.normal(0, self.settings.start_spread, self.num_parameters)

    def loader(self, complex_states: bool = False) -> Loader:
        """Return the state-preparation circuit, which is built on first use.

        Args:
            complex_states: Whether the states have complex amplitudes.

        Returns:
            The loader.
        """
        if complex_states not in self._loaders:
            self._loaders[complex_states] = build_loader(self.ansatz, self.inputs, self.settings, complex_states)
        return self._loaders[complex_states]

    def require_input_gradients(self) -> None:
        """Check that the engine has derivatives with respect to its inputs.

        Those of input angles work under any noise, and those of amplitudes only in noiseless exact simulation.

        Raises:
            UsageError: If it has none. The message names the setting that prevents them.
        """
        backend, settings = self.backend, self.settings
        if not backend.has_input_gradients:
            raise UsageError(f"input gradients cannot go with backend={settings.backend!r}")
        obstacles = {
            f"backend={settings.backend!r}": not backend.has_amplitude_gradients,
            "device": settings.device, "noise": settings.noise, "noise_model": backend.noise_model is not None,
            "shots": settings.shot_count, "loader_cnots": settings.loader_cnots is not None,
            "loader='shallow'": settings.loader == "shallow",
        }  # fmt: skip
        if self.inputs.are_states and (obstacle := next(filter(obstacles.get, obstacles), None)):
            raise UsageError(
                f"input gradients of amplitudes need noiseless exact simulation, so they cannot go with {obstacle}; "
                "train the earlier layers there and then freeze them, or give the circuit inputs"
            )

    @cached_property
    def _by_amplitudes(self) -> Estimator:
        return ByAmplitudes(self.ansatz, self.settings.precision)

    def estimator(self, workload: Workload) -> Estimator:
        """Select the cheapest estimator for some work. The latest one is cached, since a loop repeats its workload.

        Args:
            workload: The numbers of samples and steps, and the kind of derivatives.

        Returns:
            The estimator.
        """
        if self._latest is None or self._latest[0] != workload:
            self._latest = workload, self._select_estimator(workload)
        return self._latest[1]

    def _select_estimator(self, workload: Workload) -> Estimator:
        if workload.by_inputs:
            self.require_input_gradients()
            if self.inputs.are_states:
                return self._by_amplitudes
        if not (self._adjoint and needs_surrogate(self.settings)):
            return self._build_measured_estimator(workload)
        # Each level of noise is measured with all the shots.
        variance_scale = sum(weight**2 for weight in self._folds.values())
        squares = [np.sum(np.abs(observable.simplify().coeffs) ** 2) for observable in self.ansatz.observables]
        surrogate = partial(
            Surrogate, squares=np.tile(squares, self.circuits), variance_scale=variance_scale, meter=self.meter
        )
        too_large = self.settings.shot_count and self.ansatz.num_qubits > _MAX_QUBITS_TRAINED_EXACTLY
        if not (self.settings.device and (self.circuits > 1 or too_large)):
            return surrogate(self._build_measured_estimator(workload))
        loader = self.loader(workload.complex_states)
        noiseless = self.backend.estimator(self.ansatz, replace(workload, complex_states=loader.complex_states))
        assert noiseless
        wide = self._wrap_multi_circuit(self._wrap_per_sample(noiseless, workload))
        loaded = wide if self.ansatz.per_sample else AfterLoader(wide, loader)
        if loader.complex_states not in self._responses:
            exact = self._build_exact_engine()._build_measured_estimator(workload)
            self._responses[loader.complex_states] = fit_noise_response(
                exact, loaded, self.inputs.width, self.num_parameters
            )
        signal, offset = self._responses[loader.complex_states]
        faithful = self.inputs.are_states and self.settings.loader_cnots is None
        return surrogate(
            wide if faithful and workload.samples > _MAX_FITTED_SAMPLES else loaded, signal=signal, offset=offset
        )

    def _build_exact_engine(self) -> Engine:
        settings = self.settings.replace(shots=None, gradient="parameter-shift")
        return open_engine(self.ansatz, self.inputs, settings, self.backend.noise_model)

    def _get_ansatz(self, workload: Workload) -> Ansatz:
        return self.ansatz.in_one_piece if workload.by_inputs else self.ansatz

    def _build_measured_estimator(self, workload: Workload) -> Estimator:
        if self.backend.runs_the_loader:
            return self._combine_experiments(workload)
        if self._get_ansatz(workload).per_sample or self.settings.loader == "exact":
            return self._build_state_estimator(workload)
        loader = self.loader(workload.complex_states)
        return AfterLoader(self._build_state_estimator(replace(workload, complex_states=loader.complex_states)), loader)

    def _build_state_estimator(self, workload: Workload) -> Estimator:
        exact = not (self.backend.noisy or self._shots)
        direct = self.backend.estimator(self._get_ansatz(workload), workload) if exact else None
        return self._add_gradient_rule(direct, workload) if direct else self._combine_experiments(workload)

    def _wrap_per_sample(self, circuit: CircuitEstimator, workload: Workload, loaded: bool = False) -> Estimator:
        """A circuit with inputs among its parameters starts from zero: from that state, or from an empty loader."""
        if not self._get_ansatz(workload).per_sample:
            return circuit
        start = np.zeros((1, self.inputs.width)) if loaded else np.eye(1, 2**self.ansatz.num_qubits)
        return PerSample(circuit, start, workload.by_inputs)

    def _wrap_multi_circuit(self, one: Estimator) -> Estimator:
        return MultiCircuitEstimator(one, self.circuits) if self.circuits > 1 else one

    @property
    def _folds(self) -> dict[int, float]:
        return ZERO_NOISE_WEIGHTS if self.settings.zne else {1: 1.0}

    def _combine_experiments(self, workload: Workload) -> Estimator:
        """One circuit for each measurement basis and, when extrapolating to zero noise, for each level of noise."""
        ansatz, loaded = self._get_ansatz(workload), self.backend.runs_the_loader
        key = (loaded and workload.complex_states, ansatz.per_sample)
        if key not in self._measured:
            loader = None
            if loaded:
                loader = FeatureMap(ansatz) if ansatz.inputs else self.loader(workload.complex_states)
            self._measured[key] = [
                (weight, self._build_measuring_estimator(experiment, fold))
                for experiment in build_experiments(ansatz, loader, prune=loaded and self.backend.transpiles)
                for fold, weight in self._folds.items()
            ]
        parts = [(weight, self._add_gradient_rule(part, workload)) for weight, part in self._measured[key]]
        return parts[0][1] if len(parts) == 1 else Combination(parts)

    def _build_measuring_estimator(self, experiment: Experiment, fold: int) -> CircuitEstimator:
        estimator = self._build_packed_estimator(experiment, fold) or self._build_sampled_estimator(experiment, fold)
        if not self.backend.costs_money:
            return estimator
        return FailoverEstimator(estimator, self.backend, experiment, fold)

    def _build_sampled_estimator(self, experiment: Experiment, fold: int) -> CircuitEstimator:
        sampler, values = self.backend.sampler(experiment, fold), experiment.outcome_values
        if self.settings.mitigate_readout and sampler.confusion is not None:
            values = mitigate_outcome_values(values, sampler.confusion)
        exact = None if self._shots else sampler.exact_estimator(values)
        return exact or SampledEstimator(sampler, values, self._shots, self.meter)

    def _build_packed_estimator(self, experiment: Experiment, fold: int) -> CircuitEstimator | None:
        """None if a single copy does the work."""
        packed = None if self._adjoint else build_packed_estimator(self.backend, experiment, fold)
        self.copies = max(self.copies, len(packed.source.copies) if packed else 1)
        return packed

    def _add_gradient_rule(self, estimator: CircuitEstimator, workload: Workload) -> Estimator:
        """For all of the model's circuits."""
        settings, cheap = self.settings, not workload.per_sample
        if not self._adjoint:
            estimator = ShiftRule(
                estimator,
                self.meter,
                self.ansatz.num_parameters + workload.by_inputs * len(self.ansatz.inputs),
                spsa=cheap and settings.gradient == "spsa",
                subset=settings.shift_parameters if cheap else None,
                shots=(settings.gradient_shots or 0) * (FISHER_SHOTS if workload.per_sample else bool(workload.steps)),
            )
        whole = self._wrap_per_sample(estimator, workload, self.backend.runs_the_loader)
        return whole if estimator.circuits == self.circuits else self._wrap_multi_circuit(whole)


def with_weights(evaluations: Iterable[Evaluation], weights: np.ndarray) -> Iterator[tuple[Evaluation, np.ndarray]]:
    """Each chunk of a batch with its own rows of `weights`."""
    for evaluation in evaluations:
        count = len(evaluation.values)
        yield evaluation, weights[:count]
        weights = weights[count:]


def open_engine(
    ansatz: Ansatz, inputs: Inputs, settings: Settings, noise_model: Any = None, ledger: str | Path | None = None
) -> Engine:
    """An engine for settings that are resolved already."""
    folder = None if ledger is None else Path(ledger).expanduser()
    backend = BACKENDS.load(settings.backend).open(ansatz, settings, noise_model, folder)
    simulates_a_budget = settings.max_qpu_seconds is not None and not backend.costs_money
    return Engine(resolve_name(STAND_IN)(backend) if simulates_a_budget else backend, inputs)


@expand_settings_signature
def make_engine(
    ansatz: Ansatz,
    backend: str = "exact",
    device: str | None = None,
    noise_model: Any = None,
    shots: int | None = None,
    seed: int | None = None,
    *,
    flips: Sequence[int] = (),
    ledger: str | Path | None = None,
    **options: Unpack[EngineOptions],
) -> Engine:
    """Build an engine, which computes an ansatz's expectation values and their derivatives.

    Args:
        ansatz: The circuit and its observables.
        backend: "exact", "cuda", "aer" or "ibm". The last needs `max_qpu_seconds` and a `ledger`.
        device: With it, or with `noise`, loader and ansatz are transpiled together, and all of it is noisy.
        noise_model: One of Aer's. By itself, it leaves input states exact and the circuit as written.
        shots: Per circuit. Without them, values are exact.
        seed: For shots and stochastic gradients. Default: a fresh one.
        flips: The encoder's symmetries, which the loader then respects.
        ledger: The folder that records a real device's jobs.

    Returns:
        The engine.

    Raises:
        UsageError: If an option is invalid, contradicts another, or would do nothing.

    Examples:
        >>> ansatz = qcl.hardware_efficient(num_qubits=2, layers=1)
        >>> engine = qcl.make_engine(ansatz, noise="readout=0.1")
        >>> engine.expectations([[1, 0, 0, 0]], np.zeros(ansatz.num_parameters)).round(6)
        array([[0.8]])
    """
    seed = secrets.randbits(32) if seed is None else seed
    asked = validate_options(
        {"backend": backend, "device": device, "shots": shots, "seed": seed, **options}, ENGINE_SETTINGS
    )
    if ansatz.inputs and flips:
        raise UsageError("flips would do nothing here: they are symmetries of amplitudes, and the ansatz has inputs")
    encoding = "angle" if ansatz.inputs else "amplitude"
    requested = Settings(encoding=encoding, **asked)
    if requested.device and not is_metered(requested):
        # An engine returns expectation values and no accuracy, so they are exact unless shots are requested.
        requested = requested.filled(shots=OFF)
    settings, scopes = resolve_engine(requested, noise_model)
    reject_inapplicable_options(find_inapplicable_options(asked, scopes, {}))
    if settings.adaptive:
        raise UsageError("adaptive shots go where a class is in doubt, so they are for evaluate and predict")
    qubits = ansatz.num_qubits
    inputs = Angles(qubits, len(ansatz.inputs)) if ansatz.inputs else Amplitudes(qubits, tuple(flips))
    return open_engine(ansatz, inputs, settings, noise_model, ledger)
