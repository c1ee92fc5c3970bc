"""The base class of loaders: one fixed circuit, and the angles with which it prepares a given state."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import ParameterVector, QuantumCircuit

from qiskit_qcl.errors import DataError, UsageError

MAX_LOADER_QUBITS = 16


class Loader(ABC):
    """One circuit that prepares any amplitude-encoded state, given that state's angles. See `make_loader`.

    The circuit is transpiled once, and each sample is a binding of it. Its gates are CZ, Ry and, where states are
    complex, Rz. A CZ is a CNOT in another basis, and is counted as one. Being native to IBM's devices and commuting
    with Rz, it leaves two pulses per single-qubit gate after transpilation, with the angles still unbound.

    Args:
        num_qubits: From 1 to 16. Bit q of an amplitude's index is qubit q, as in Qiskit.
        complex_states: Whether it takes complex amplitudes, at twice the angles.

    Attributes:
        name: "exact" or "shallow".
        cnots: The circuit's number of two-qubit gates.

    Examples:
        >>> from qiskit.quantum_info import Statevector
        >>> from qiskit_qcl.encoding.loaders import make_loader
        >>> loader = make_loader("exact", 2)
        >>> bound = loader.circuit.assign_parameters(loader.angles([[0.6, 0, 0, 0.8]])[0])
        >>> Statevector(bound).equiv([0.6, 0, 0, 0.8])
        True
    """

    name: ClassVar[str]
    cnots: int

    def __init__(self, num_qubits: int, complex_states: bool) -> None:
        if not 1 <= num_qubits <= MAX_LOADER_QUBITS:
            raise UsageError(f"a loader takes 1 to {MAX_LOADER_QUBITS} qubits, not num_qubits={num_qubits}")
        self.num_qubits = num_qubits
        self.complex_states = complex_states

    @cached_property
    def circuit(self) -> QuantumCircuit:
        """The loading circuit, over a `ParameterVector` named x. Each angle is used once.

        Examples:
            >>> from qiskit_qcl.encoding.loaders import make_loader
            >>> dict(make_loader("exact", 3).circuit.count_ops())
            {'ry': 7, 'cz': 4}
        """
        gates = self._gates
        angles = iter(ParameterVector("x", len(gates) - self.cnots))
        circuit = QuantumCircuit(self.num_qubits, name=f"{self.name}_loader")
        for name, *qubits in gates:
            if name == "cz":
                circuit.cz(*qubits)
            else:
                getattr(circuit, name)(next(angles), *qubits)
        return circuit

    @abstractmethod
    def angles(self, states: ArrayLike) -> np.ndarray:
        """Return the values of the circuit's parameters that prepare each state from |0...0>.

        Args:
            states: Unit vectors, of shape (N, 2^n).

        Returns:
            Shape (N, parameters), in the order of `circuit.parameters`.

        Raises:
            DataError: If a state has another length, is not normalised, or is complex for a real loader.

        Examples:
            >>> from qiskit_qcl.encoding.loaders import make_loader
            >>> make_loader("exact", 1).angles([[1, 0], [0, 1]]).round(4).tolist()
            [[0.0], [3.1416]]
        """

    @abstractmethod
    def prepared(self, states: ArrayLike) -> np.ndarray:
        """Return the states that the noiseless circuit prepares for the targets `states`.

        Args:
            states: Unit vectors, of shape (N, 2^n).

        Returns:
            Unit vectors of the same shape. The exact loader's are the states themselves.

        Examples:
            Without a CNOT, the best approximation is a product state.

            >>> from qiskit_qcl.encoding.loaders import make_loader
            >>> abs(make_loader("shallow", 2, cnots=0).prepared([[0.6, 0, 0, 0.8]])).round(2).tolist()
            [[0.0, 0.0, 0.0, 1.0]]
        """

    def infidelity(self, states: ArrayLike) -> np.ndarray:
        """Return 1 - |<target|prepared>|^2 for each state, without noise.

        Args:
            states: Unit vectors, of shape (N, 2^n).

        Returns:
            N numbers between 0 and 1.

        Examples:
            >>> from qiskit_qcl.encoding.loaders import make_loader
            >>> make_loader("shallow", 2, cnots=0).infidelity([[0.6, 0, 0, 0.8]]).round(2).tolist()
            [0.36]
        """
        overlaps = np.vecdot(self._validate_states(states), self.prepared(states))
        return np.maximum(1 - np.abs(overlaps) ** 2, 0)

    @property
    @abstractmethod
    def _gates(self) -> list[tuple]:
        """The gates of the circuit, each as (name, *qubits)."""

    def _list_rotations(self, qubit: int) -> list[tuple]:
        """Return the gates of one parameterized rotation of `qubit`: Ry, followed by Rz for complex states."""
        return [("ry", qubit), ("rz", qubit)] if self.complex_states else [("ry", qubit)]

    def _validate_states(self, states: ArrayLike) -> np.ndarray:
        """Check `states`, and return them renormalised as float64, or as complex128 for a complex loader."""
        states = np.asarray(states)
        dimension = 2**self.num_qubits
        if states.ndim != 2 or states.shape[1] != dimension or states.dtype.kind not in "biufc":
            raise DataError(
                f"a {self.num_qubits}-qubit loader takes numbers of shape (N, {dimension}), "
                f"not {states.dtype} of shape {states.shape}"
            )
        if np.iscomplexobj(states) and not self.complex_states:
            if states.imag.any():
                raise DataError(
                    "states has imaginary parts, but the loader is real; create it with complex_states=True"
                )
            states = states.real
        states = np.ascontiguousarray(states, np.complex128 if self.complex_states else np.float64)
        with np.errstate(all="ignore"):
            norms = np.linalg.norm(states, axis=1)
        # Loose enough for states that were normalised in single precision.
        is_normalized = np.abs(norms - 1) < 1e-4
        if not is_normalized.all():
            index = is_normalized.argmin()
            raise DataError(f"state {index} has norm {norms[index]:.6g}, not 1")
        return states / norms[:, None]
