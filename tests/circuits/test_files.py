import numpy as np
import pytest
from qiskit import qasm3, qpy
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import SparsePauliOp

import qiskit_qcl as qcl
from qiskit_qcl.circuits.files import format_observables, read_ansatz

QASM = """OPENQASM 3.0;
include "stdgates.inc";
input float[64] x0;
input float[64] theta;
qubit[3] q;
bit[3] c;
ry(x0) q[0];
cx q[0], q[1];
ry(2 * theta + pi) q[2];
barrier q;
c = measure q;
"""


@pytest.fixture
def qasm_path(tmp_path):
    (tmp_path / "own.qasm").write_text(QASM)
    return tmp_path / "own.qasm"


@pytest.mark.parametrize("text", [QASM, "\ufeff" + QASM.replace("\n", "\r\n"), "// Modèle\n" + QASM])
def test_read_ansatz_openqasm_drops_final_measurements(text, qasm_path):
    qasm_path.write_bytes(text.encode())
    actual = qcl.make_engine(read_ansatz(qasm_path)).expectations(np.eye(8)[0], [0.2, 0.7])
    np.testing.assert_allclose(actual, [[np.cos(0.7), np.cos(0.7), -np.cos(0.4)]], atol=1e-12)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Z0, z1 Z2", [{"IIZ": 1}, {"ZZI": 1}]),
        ("XIZ", [{"XIZ": 1}]),
        ("-0.5*X0+1e-3*Y2Z0", [{"IIX": -0.5, "YIZ": 0.001}]),
    ],
)
def test_read_ansatz_observables_text_round_trips(text, expected, qasm_path):
    ansatz = read_ansatz(qasm_path, text)
    assert ansatz.observables == [SparsePauliOp.from_list(terms.items()) for terms in expected]
    assert read_ansatz(qasm_path, format_observables(ansatz)).observables == ansatz.observables


@pytest.mark.parametrize("text", ["", "Z0,", "Q1", "Z3", "Z0Z0", "ZZ", "ZZZZ", "1.2.3*Z0", ".*Z0", "1e999*Z0", "2Z0"])
def test_read_ansatz_invalid_observables_raise_usage_error(text, qasm_path):
    with pytest.raises(qcl.UsageError, match="observable"):
        read_ansatz(qasm_path, text)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.qasm", QASM.replace("cx q[0], q[1];", "cx q[0] q[1];"), "cannot read a circuit .* line 8"),
        ("a.qasm", QASM.replace("cx", "nothing"), "nothing"),
        ("a.qasm", QASM.replace("barrier q;", "c[0] = measure q[0]; x q[0];"), "unitary"),
        ("a.qasm", qasm3.dumps(efficient_su2(2, reps=0).assign_parameters([1, 2, 3, 4])), "no parameters"),
        ("a.qpy", QASM, "cannot read a circuit"),
        ("a.qasm", "", "the file is empty"),
    ],
    ids=range(6),
)
def test_read_ansatz_invalid_file_raises_and_prints_nothing(name, text, message, tmp_path, capfd):
    (tmp_path / name).write_text(text)
    with pytest.raises(qcl.QclError, match=message):
        read_ansatz(tmp_path / name)
    assert capfd.readouterr() == ("", "")


def test_read_ansatz_file_with_two_circuits_raises_data_error(tmp_path):
    with (tmp_path / "two.qpy").open("wb") as file:
        qpy.dump([efficient_su2(2)] * 2, file)
    with pytest.raises(qcl.DataError, match="holds 2 circuits"):
        read_ansatz(tmp_path / "two.qpy")
