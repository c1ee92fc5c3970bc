"""Reading custom circuits from QPY or OpenQASM 3 files, and parsing and formatting their observables."""

import io
import math
import re
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path

from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
lazy from qiskit import qasm3, qpy

from qiskit_qcl.circuits.ansatz import Ansatz, build_z_products, require_logical_qubits
from qiskit_qcl.circuits.feature_maps import find_named_parameters
from qiskit_qcl.circuits.gate_names import rename_misnamed_gates
from qiskit_qcl.errors import DataError, UsageError

CIRCUIT_SUFFIXES = (".qpy", ".qasm", ".qasm3")
_TERM_PATTERN = re.compile(r"([+-]?)(?:((?:\d+\.?\d*|\.\d+)(?:E[+-]?\d+)?)\*)?((?:[XYZ]\d+)+|[IXYZ]+)")


def read_ansatz(
    path: Path, observables: str | Sequence[str] | None = None, inputs: str | Sequence[str] | None = None
) -> Ansatz:
    """Read an ansatz from a circuit file, dropping its final measurements.

    Args:
        path: A QPY or OpenQASM 3 file.
        observables: Observables as text, such as "Z0,Z1Z2". By default, class j reads Z on qubit j.
        inputs: The names of the parameters or parameter vectors that take a sample's features.

    Returns:
        The circuit with its observables and inputs.

    Raises:
        DataError: If the file is unreadable, has no trainable parameter, or measures a qubit into another bit index.
        UsageError: If the circuit has a layout or is not unitary, or `observables` or `inputs` is invalid.
    """
    circuit = read_circuit(path)
    require_logical_qubits(circuit)
    _validate_measurement_order(circuit, path)
    circuit.remove_final_measurements()
    input_parameters = [] if inputs is None else find_named_parameters(circuit, inputs)
    if circuit.num_parameters == len(input_parameters):
        raise DataError(f"{path}: the circuit has no parameters to train")
    if observables is None:
        single_qubits = [(qubit,) for qubit in range(circuit.num_qubits)]
        return Ansatz(circuit, build_z_products(circuit.num_qubits, single_qubits), input_parameters)
    observables_text = observables if isinstance(observables, str) else ",".join(map(str, observables))
    return Ansatz(circuit, _parse_observables(observables_text, circuit.num_qubits), input_parameters)


def read_stored_ansatz(path: Path, observables: str, inputs: Sequence[str] = ()) -> Ansatz:
    """Read the custom circuit of a stored run, discarding any layout: the run was trained on physical indices."""
    circuit = read_circuit(path)
    if circuit.layout:
        circuit = QuantumCircuit(circuit.num_qubits, circuit.num_clbits).compose(circuit)
    return Ansatz(circuit, _parse_observables(observables, circuit.num_qubits), find_named_parameters(circuit, inputs))


def _validate_measurement_order(circuit: QuantumCircuit, path: Path) -> None:
    """Check that every qubit is measured into the classical bit with the same index.

    In some files the measurements are the only record of a layout, so dropping them would change the model.

    Raises:
        DataError: If the two indices of a measurement differ.
    """
    for measurement in circuit.get_instructions("measure"):
        qubit, bit = (circuit.find_bit(wire).index for wire in (*measurement.qubits, *measurement.clbits))
        if qubit != bit:
            raise DataError(
                f"{path} measures qubit {qubit} into bit {bit}, so the qubit indices of an observable are ambiguous. "
                "Pass the circuit untranspiled and without measurements, and name its qubits in --observables"
            )


def read_circuit(path: Path) -> QuantumCircuit:
    """Read the single circuit of a QPY or OpenQASM 3 file."""
    # OpenQASM's parser prints the location of a syntax error to stderr, and then raises an error without a message.
    parser_output = io.StringIO()
    try:
        if not path.stat().st_size:
            raise EOFError("the file is empty")
        if path.suffix.lower() != ".qpy":
            with redirect_stderr(parser_output):
                circuits = [qasm3.loads(path.read_text(encoding="utf-8-sig"))]
        else:
            with path.open("rb") as file:
                circuits = qpy.load(file)
    except Exception as error:  # The parsers raise many exception types, and some have no message.
        cause = " ".join((parser_output.getvalue() or str(error)).split()) or "it is not valid OpenQASM 3 or QPY"
        raise DataError(f"cannot read a circuit from {path}: {cause}") from error
    if len(circuits) != 1:
        raise DataError(f"{path} holds {len(circuits)} circuits; a model file must hold exactly one")
    return rename_misnamed_gates(circuits[0])


def _parse_observables(observables_text: str, num_qubits: int) -> list[SparsePauliOp]:
    """Parse a comma-separated list of observables."""
    return [_parse_observable(text, num_qubits) for text in observables_text.split(",")]


def _parse_observable(text: str, num_qubits: int) -> SparsePauliOp:
    """Parse a sum of terms such as `Z0Z1`, `0.5*X2` or `IIZ`. In a full label, qubit 0 is the rightmost."""
    compact_text = "".join(text.upper().split())
    matches = list(_TERM_PATTERN.finditer(compact_text))
    is_fully_matched = "".join(match[0] for match in matches) == compact_text
    has_signs_between_terms = all(match[1] for match in matches[1:])
    if not (matches and is_fully_matched and has_signs_between_terms):
        raise UsageError(f"cannot read the observable {text!r}; write observables like Z0,Z1Z2,0.5*X0+0.5*X1")
    terms = []
    for match in matches:
        sign, magnitude, paulis = match.groups()
        is_full_label = paulis.isalpha()
        if is_full_label:
            qubits = list(reversed(range(len(paulis))))
        else:
            qubits = [int(index) for index in re.findall(r"\d+", paulis)]
        has_duplicate_qubits = len(set(qubits)) < len(qubits)
        is_too_short = is_full_label and len(paulis) < num_qubits
        if max(qubits) >= num_qubits or has_duplicate_qubits or is_too_short:
            raise UsageError(f"the observable {text!r} does not fit the circuit's qubits, 0 to {num_qubits - 1}")
        coefficient = float(sign + (magnitude or "1"))
        if not math.isfinite(coefficient):
            raise UsageError(f"the observable {text!r} has a coefficient that is not finite")
        terms.append((re.sub(r"\d", "", paulis), qubits, coefficient))
    return SparsePauliOp.from_sparse_list(terms, num_qubits)


def format_observables(ansatz: Ansatz) -> str:
    """Format the observables of `ansatz` as text that `read_ansatz` parses back exactly."""
    return ",".join(
        "".join(f"{coefficient.real:+.17g}*{label}" for label, coefficient in observable.to_list())
        for observable in ansatz.observables
    )
