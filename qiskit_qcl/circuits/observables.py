"""Conversion of observables in any of Qiskit's forms to sums of Pauli strings."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator, Pauli, PauliList, SparseObservable, SparsePauliOp
from scipy.sparse import issparse

from qiskit_qcl.errors import UsageError

_ROUNDING_TOLERANCE = 1e-12


def as_pauli_sums(observables: Any, num_qubits: int) -> list[SparsePauliOp]:
    """Convert one observable or a list of them, checking that each is Hermitian and acts on `num_qubits` qubits."""
    is_single = isinstance(observables, str | Mapping | Pauli | SparsePauliOp | SparseObservable)
    if is_single or _is_matrix(observables) or not isinstance(observables, Iterable | PauliList):
        observables = [observables]
    pauli_sums = []
    for index, observable in enumerate(observables):
        try:
            terms = _to_pauli_sum(observable)
            is_finite = np.isfinite(terms.coeffs).all()
        except (QiskitError, TypeError, ValueError) as error:
            raise UsageError(
                f"cannot use observable {index}, a {type(observable).__name__}: give a label such as 'IZ', a dict "
                "of labels and numbers, a Pauli, SparsePauliOp, SparseObservable, Operator or matrix, with no parameter"
            ) from error
        if terms.num_qubits != num_qubits:
            raise UsageError(f"observable {index} acts on {terms.num_qubits} qubits, but the circuit has {num_qubits}")
        if not is_finite:
            raise UsageError(f"observable {index} has a coefficient that is not finite")
        if np.abs(terms.simplify().coeffs.imag).max() > _ROUNDING_TOLERANCE:
            raise UsageError(f"observable {index} is not Hermitian: its coefficients must be real")
        pauli_sums.append(terms)
    if not pauli_sums:
        raise UsageError("observables is empty, but an ansatz needs at least one observable")
    return pauli_sums


def _is_matrix(value: Any) -> bool:
    if isinstance(value, list | tuple) and value and isinstance(value[0], Sequence | np.ndarray):
        return all(isinstance(entry, Number) for entry in value[0])
    return issparse(value) or isinstance(value, Operator) or (isinstance(value, np.ndarray) and value.ndim == 2)


def _to_pauli_sum(observable: Any) -> SparsePauliOp:
    if isinstance(observable, Mapping):
        return SparsePauliOp(list(observable), list(observable.values()))
    if isinstance(observable, SparseObservable):
        return SparsePauliOp.from_sparse_observable(observable)
    if not _is_matrix(observable):
        return SparsePauliOp(observable)
    matrix = np.asarray_chkfinite(observable.toarray() if issparse(observable) else observable, dtype=complex)
    # Qiskit's default tolerance would drop small terms, while a rounding-error term could add a measurement basis.
    tolerance = _ROUNDING_TOLERANCE * np.abs(matrix).max()
    return SparsePauliOp.from_operator(Operator(matrix), atol=tolerance, rtol=tolerance)
