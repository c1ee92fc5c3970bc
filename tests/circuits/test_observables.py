import numpy as np
import pytest
from qiskit.circuit import Parameter
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import Operator, Pauli, PauliList, SparseObservable, SparsePauliOp, Statevector
from scipy.sparse import csr_array, csr_matrix

import qiskit_qcl as qcl
from tests.oracles import sample_states

CIRCUIT = efficient_su2(2, reps=1)
THETA = np.linspace(0.3, 2, 8)
STATES = sample_states(np.random.default_rng(0), 2, 2)
ZX, YI = Pauli("ZX").to_matrix(), Pauli("YI").to_matrix()
HERMITIAN = STATES.T @ STATES.conj()
FORMS = [
    ("ZX", ZX),
    (Pauli("-ZX"), -ZX),
    (SparsePauliOp(["ZX", "YI"], [2, 1]), 2 * ZX + YI),
    ({"ZX": 0.5, Pauli("YI"): -1}, 0.5 * ZX - YI),
    (SparseObservable("ZX"), ZX),
    (SparseObservable("1+"), np.kron([[0, 0], [0, 1]], np.full((2, 2), 0.5))),
    (SparseObservable.zero(2), np.zeros((4, 4))),
    (Operator(HERMITIAN), HERMITIAN),
    (HERMITIAN, HERMITIAN),
    (1e-9 * HERMITIAN, 1e-9 * HERMITIAN),
    (np.zeros((4, 4)), np.zeros((4, 4))),
    (np.diag([1, 2, 3, 5]).tolist(), np.diag([1, 2, 3, 5])),
    (csr_array(ZX), ZX),
    (csr_matrix(ZX), ZX),
]


def assert_expectations_match(observables, matrices, **options):
    final_states = np.array([Statevector(state).evolve(CIRCUIT.assign_parameters(THETA)).data for state in STATES])
    expected = np.einsum("bi,oij,bj->bo", final_states.conj(), matrices, final_states).real
    actual = qcl.make_engine(qcl.Ansatz(CIRCUIT, observables), **options).expectations(STATES, THETA)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-20)


@pytest.mark.parametrize(("observable", "matrix"), FORMS)
def test_ansatz_single_observable_in_any_form_matches_matrix(observable, matrix):
    assert_expectations_match(observable, [matrix])
    assert_expectations_match([observable], [matrix])


@pytest.mark.parametrize("options", [{}, {"backend": "aer"}, {"noise": "depolarizing=0", "loader": "exact"}])
def test_ansatz_list_of_mixed_forms_matches_matrices(options):
    assert_expectations_match(*zip(*FORMS, strict=True), **options)


@pytest.mark.parametrize("observables", [PauliList(["ZX", "YI"]), np.array([ZX, YI]), np.array(["ZX", "YI"])])
def test_ansatz_pauli_list_or_array_matches_matrices(observables):
    assert_expectations_match(observables, [ZX, YI])


@pytest.mark.parametrize(
    ("observables", "message"),
    [
        ([], "at least one"),
        (None, "cannot use observable 0, a NoneType"),
        (["ZZ", "Z0"], "cannot use observable 1"),
        ({}, "cannot use"),
        (np.eye(3), "cannot use"),
        (np.ones((4, 2)), "cannot use"),
        (np.full((4, 4), np.nan), "cannot use"),
        (SparsePauliOp("ZZ", np.array([Parameter("c")])), "no parameter"),
        ({"ZZ": np.nan}, "not finite"),
        (Pauli("Z"), "acts on 1 qubits"),
        (Pauli("iZZ"), "not Hermitian"),
        (np.triu(np.ones((4, 4))), "not Hermitian"),
    ],
)
def test_ansatz_invalid_observables_raise_usage_error(observables, message):
    with pytest.raises(qcl.UsageError, match=message):
        qcl.Ansatz(CIRCUIT, observables)
