import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

import qiskit_qcl as qcl


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "aer"},
        {"backend": "aer", "noise": "readout=0.1"},
        {"backend": "aer", "noise": "depolarizing=0.1", "shots": 10},
        {},
        {"noise": "readout=0.1"},
        {"device": "fake_fez"},
    ],
    ids=str,
)
@pytest.mark.parametrize(("qubit_count", "measured_count"), [(50, 1), (100, 1), (100, 100), (1100, 1)])
def test_make_engine_circuit_too_wide_names_qubits_and_memory(qubit_count, measured_count, options):
    circuit = QuantumCircuit(qubit_count)
    circuit.ry(Parameter("w"), 0)
    ansatz = qcl.Ansatz(circuit, ("Z" * measured_count).rjust(qubit_count, "I"))
    with pytest.raises(qcl.UsageError, match=rf"\b{qubit_count}\b.* needs? .*(GiB|bytes)"):
        qcl.make_engine(ansatz, **options)
