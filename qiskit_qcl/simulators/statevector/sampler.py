"""A sampler of the outcome probabilities of a noiseless circuit."""

from collections.abc import Callable, Sequence

import numpy as np

from qiskit_qcl.circuits.ansatz import PauliTerm
from qiskit_qcl.circuits.lowering import Lowered
from qiskit_qcl.compiled.bits import enumerate_indices
from qiskit_qcl.hardware.experiment import compute_z_coefficients
from qiskit_qcl.simulators.primitives import CircuitEstimator, Sampler
from qiskit_qcl.simulators.statevector.cpu import StateVector

_RELATIVE_TOLERANCE = 1e-14


class StateVectorSampler(Sampler):
    """A noiseless sampler.

    `measured` lists the qubit of each classical bit. `simulator` is `StateVector` or `CudaStateVector`.
    """

    def __init__(
        self,
        lowered: Lowered,
        measured: Sequence[int],
        simulator: Callable[..., StateVector] = StateVector,
        precision: str = "double",
    ) -> None:
        self._build_estimator = lambda terms, outputs: simulator(lowered, terms, outputs, precision)
        self._simulator = self._build_estimator([], 0)
        self._masks = enumerate_indices(measured)
        self.name = self._simulator.name
        self.angles = self._simulator.angles
        unmeasured = [qubit for qubit in range(lowered.num_qubits) if qubit not in measured]
        self._indices_by_outcome = self._masks[:, None] + enumerate_indices(unmeasured)

    def distributions(self, inputs: np.ndarray, angles: np.ndarray) -> np.ndarray:
        return np.stack([self._compute_marginal(inputs, row) for row in angles], axis=1)

    def exact_estimator(self, outcome_values: np.ndarray) -> CircuitEstimator:
        coefficients = compute_z_coefficients(outcome_values)
        terms = [
            PauliTerm(int(observable), 0, int(self._masks[string]), float(coefficients[observable, string]))
            for observable, string in np.argwhere(
                np.abs(coefficients) > _RELATIVE_TOLERANCE * np.abs(coefficients).max()
            )
        ]
        return self._build_estimator(terms, len(outcome_values))

    def _compute_marginal(self, inputs: np.ndarray, angles: np.ndarray) -> np.ndarray:
        final_states = self._simulator.evaluate_angles(inputs, angles).final_states
        probabilities = final_states.real**2 + final_states.imag**2
        return probabilities.take(self._indices_by_outcome, axis=1).sum(axis=2, dtype=float)
