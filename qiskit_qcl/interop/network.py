"""The base class of the networks for qiskit-machine-learning, and the network that loads its inputs as amplitudes."""

import math
from typing import Any

import numpy as np
from qiskit_machine_learning.neural_networks import NeuralNetwork

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.encoding.amplitudes import Encoder, resolve_encoder
from qiskit_qcl.engines.engine import Engine, make_engine
from qiskit_qcl.errors import DataError, UsageError
from qiskit_qcl.interop.read_only import ReadOnlySettings
from qiskit_qcl.training.readout import Head, Readout, softmax


class EngineNetwork(ReadOnlySettings, NeuralNetwork):
    """A network whose outputs are an engine's values, or a function of them."""

    engine: Engine
    _order: np.ndarray
    """For each of the engine's parameters, its index among the network's weights."""

    @property
    def input_gradients(self) -> bool:
        return self._input_gradients

    @input_gradients.setter
    def input_gradients(self, enabled: bool) -> None:
        if enabled and self.num_inputs:
            self.engine.require_input_gradients()
        self._input_gradients = enabled

    def _encode_inputs(self, input_data: np.ndarray) -> np.ndarray:
        """Convert the network's inputs to the rows that the engine takes."""
        return input_data

    def _compute_input_jacobian(self, input_data: np.ndarray, rows: np.ndarray, row_jacobian: np.ndarray) -> np.ndarray:
        """Apply the chain rule through `_encode_inputs` to derivatives of shape (batch, observables, row length)."""
        return row_jacobian

    def _compute_outputs(self, values: np.ndarray) -> np.ndarray:
        """Convert the engine's expectation values to the network's outputs."""
        return values

    def _compute_output_jacobian(self, values: np.ndarray, derivatives: np.ndarray) -> np.ndarray:
        """Apply the chain rule through `_compute_outputs` to derivatives of shape (batch, observables, variables)."""
        return derivatives

    def _forward(self, input_data: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray:
        values = self.engine.expectations(
            self._encode_inputs(self._require_inputs(input_data)), self._reorder_weights(weights)
        )
        return self._compute_outputs(values).reshape(-1, *self.output_shape)

    def _backward(
        self, input_data: np.ndarray | None, weights: np.ndarray | None
    ) -> tuple[np.ndarray | None, np.ndarray]:
        inputs = self._require_inputs(input_data)
        needs_input_jacobian = self.input_gradients and self.num_inputs > 0
        rows = self._encode_inputs(inputs)
        evaluations = self.engine.evaluations(
            rows, self._reorder_weights(weights), self.engine.num_outputs, by_inputs=needs_input_jacobian
        )
        value_chunks, jacobian_chunks = [], []
        for evaluation in evaluations:
            value_chunks.append(evaluation.values)
            jacobian_chunks.append(evaluation.jacobian())
        values = np.concatenate(value_chunks)
        jacobian = np.concatenate(jacobian_chunks)

        def to_output_jacobian(derivatives: np.ndarray) -> np.ndarray:
            return self._compute_output_jacobian(values, derivatives).reshape(
                len(rows), *self.output_shape, derivatives.shape[2]
            )

        input_jacobian = None
        if needs_input_jacobian:
            row_jacobian = jacobian[:, :, self.num_weights :]
            input_jacobian = to_output_jacobian(self._compute_input_jacobian(inputs, rows, row_jacobian))
        return input_jacobian, to_output_jacobian(jacobian[:, :, np.argsort(self._order)])

    def _require_inputs(self, input_data: np.ndarray | None) -> np.ndarray:
        if input_data is None and self.num_inputs:
            raise DataError(f"the network needs rows of {self.num_inputs} inputs, but input_data is None")
        return np.empty((1, 0)) if input_data is None else input_data

    def _reorder_weights(self, weights: np.ndarray | None) -> np.ndarray:
        """Return `weights` in the order of the engine's parameters."""
        return np.empty(0) if weights is None else weights[self._order]

    def _validate_input(self, input_data: Any) -> Any:
        # The base class would drop the imaginary parts.
        if np.iscomplexobj(input_data):
            raise DataError(
                "input_data is complex, but qiskit-machine-learning takes real inputs; "
                "for complex states use QuantumClassifier"
            )
        return super()._validate_input(input_data)


class AmplitudeQNN(EngineNetwork):
    """Loads each row of inputs as amplitudes, runs the ansatz, and measures its observables.

    It is a `NeuralNetwork` of qiskit-machine-learning. Rows need not be normalised.

    Args:
        ansatz: The circuit and its observables.
        output: Each observable's "expectation", or each class's "probability": the softmax of `logit_scale` times the
            expectations. A single observable represents two classes, and positive values favour the first.
        logit_scale: The factor from expectations to logits, for `output="probability"`.
        encoder: Converts samples to amplitudes. A row is then one flattened sample of its shape, not 2^qubits values.
        input_gradients: Also give derivatives by the inputs. That needs noiseless exact simulation.
        **engine: The arguments of `make_engine`, such as `backend`, `device` and `shots`.

    Raises:
        UsageError: If `output` or `logit_scale` is invalid, `ansatz` has inputs, or the engine cannot give the
            requested input gradients.

    Examples:
        >>> network = qcl.AmplitudeQNN(qcl.generic(num_qubits=2, layers=1))
        >>> network.forward([[0, 3, 0, 0]], np.zeros(network.num_weights))
        array([[-1.,  1.]])
    """

    def __init__(
        self,
        ansatz: Ansatz,
        *,
        output: str = "expectation",
        logit_scale: float = 10.0,
        encoder: Encoder | None = None,
        input_gradients: bool = False,
        **engine: Any,
    ) -> None:
        if output not in ("expectation", "probability"):
            raise UsageError(f"output must be expectation or probability, not {output!r}")
        if not 0 < logit_scale < math.inf:
            raise UsageError(f"logit_scale must be above 0, not {logit_scale}")
        if ansatz.inputs:
            raise UsageError(
                f"ansatz has {len(ansatz.inputs)} inputs, so it takes no amplitudes; use EstimatorQNN or SamplerQNN"
            )
        self.ansatz = ansatz
        self.encoder = resolve_encoder(ansatz.num_qubits, encoder)
        observable_count = len(ansatz.observables)
        self._readout = Readout(observable_count, observable_count, logit_scale) if output == "probability" else None
        self._head = Head(0, observable_count)
        self._order = np.arange(ansatz.num_parameters)
        output_count = max(2, observable_count) if self._readout else observable_count
        super().__init__(math.prod(self.encoder.shape), ansatz.num_parameters, False, output_count)
        self.engine = make_engine(ansatz, **{"flips": self.encoder.flips, **engine})
        self.input_gradients = input_gradients

    def _encode_inputs(self, input_data: np.ndarray) -> np.ndarray:
        return self.encoder(input_data.reshape(len(input_data), *self.encoder.shape))

    def _compute_input_jacobian(self, input_data: np.ndarray, rows: np.ndarray, row_jacobian: np.ndarray) -> np.ndarray:
        return self.encoder.pull_back(np.linalg.norm(input_data, axis=1), rows, row_jacobian)

    def _compute_outputs(self, values: np.ndarray) -> np.ndarray:
        return softmax(self._readout.logits(values, np.empty(0), self._head)) if self._readout else values

    def _compute_output_jacobian(self, values: np.ndarray, derivatives: np.ndarray) -> np.ndarray:
        if not self._readout:
            return derivatives
        probabilities = self._compute_outputs(values)
        logit_gradients = [
            probabilities[:, [k]] * (row - probabilities) for k, row in enumerate(np.eye(probabilities.shape[1]))
        ]
        value_gradients = [self._readout.pull_back(values, np.empty(0), self._head, rows) for rows in logit_gradients]
        return np.stack(value_gradients, axis=1) @ derivatives
