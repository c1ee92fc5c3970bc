"""Circuits that take a sample's features as angles."""

import re
from collections.abc import Collection, Sequence

from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector

from qiskit_qcl.errors import UsageError

# The conventional names of feature map parameters, with an optional index. OpenQASM 3 writes x[0] as _x_0_.
_DATA_PARAMETER_PATTERN = re.compile(
    r"_*((x|inputs?|data|pixels?)(_?in|_?params?)?|feature.*)[\d_\[\]]*", re.IGNORECASE
)
_INDEX_CHARACTERS = "0123456789_[]"


def split_before_parameters(
    circuit: QuantumCircuit, parameters: Collection[Parameter]
) -> tuple[QuantumCircuit, QuantumCircuit]:
    """Split `circuit` into the gates that do not causally depend on `parameters` and the remaining gates."""
    prefix = QuantumCircuit(circuit.qubits)
    suffix = QuantumCircuit(circuit.qubits)
    dependent_qubits: set[object] = set()
    for gate in circuit.data:
        if gate.name == "barrier":
            continue
        gate_parameters = (
            parameter for angle in gate.operation.params for parameter in getattr(angle, "parameters", ())
        )
        if dependent_qubits.intersection(gate.qubits) or any(parameter in parameters for parameter in gate_parameters):
            dependent_qubits.update(gate.qubits)
        if dependent_qubits.intersection(gate.qubits):
            suffix.append(gate)
        else:
            prefix.append(gate)
    return prefix, suffix


def build_reuploading_circuit(
    block: QuantumCircuit, feature_count: int, layer_count: int
) -> tuple[QuantumCircuit, ParameterVector]:
    """Build a data re-uploading circuit (Perez-Salinas et al., arXiv:1907.02085).

    In each layer, feature j times a trainable weight rotates qubit j mod n, and then `block` follows with new weights.
    Successive rotations of a qubit alternate between Ry and Rz.

    Returns:
        The circuit and its `feature_count` input parameters.
    """
    circuit = QuantumCircuit(block.num_qubits)
    inputs = ParameterVector("x", feature_count)
    theta = iter(ParameterVector("theta", layer_count * (feature_count + block.num_parameters)))
    for _ in range(layer_count):
        for index, feature in enumerate(inputs):
            rotation_index, qubit = divmod(index, block.num_qubits)
            rotate_qubit = circuit.rz if rotation_index % 2 else circuit.ry
            rotate_qubit(next(theta) * feature, qubit)
        circuit.compose(block.assign_parameters([next(theta) for _ in block.parameters]), inplace=True)
    return circuit, inputs


def find_named_parameters(circuit: QuantumCircuit, names: str | Sequence[str]) -> list[Parameter]:
    """Return the parameters of `circuit` that `names` select, in that order.

    Args:
        circuit: The circuit to search.
        names: A sequence or a comma-separated string of parameter names or vector names. The vector name x selects
            x[0], x[1], ..., and likewise x0 or _x_0_, in index order.

    Returns:
        The selected parameters.

    Raises:
        UsageError: If a name matches no parameter.
    """
    if isinstance(names, str):
        names = names.split(",")
    selected_parameters: list[Parameter] = []
    for name in (raw_name.strip() for raw_name in names):
        if circuit.has_parameter(name):
            selected_parameters.append(circuit.get_parameter(name))
            continue
        element_pattern = re.compile(rf"_*{re.escape(name)}[_\[]?(\d+)[_\]]?")
        indexed_elements = []
        for parameter in circuit.parameters:
            if match := element_pattern.fullmatch(parameter.name):
                indexed_elements.append((int(match[1]), parameter))
        if not name or not indexed_elements:
            available_names = format_parameter_names(circuit.parameters)
            raise UsageError(f"the circuit has no parameters named {name!r}; it has {available_names}")
        indexed_elements.sort(key=lambda element: element[0])
        selected_parameters += [parameter for _, parameter in indexed_elements]
    return selected_parameters


def require_no_data_parameters(weights: Sequence[Parameter], inputs: Sequence[Parameter] = ()) -> None:
    """Reject `weights` that are named like a feature map's inputs, because training them would ignore the data.

    If `inputs` is not empty, only weights from the same parameter vectors as `inputs` are rejected.

    Raises:
        UsageError: If a weight has such a name.
    """
    data_parameters = [parameter for parameter in weights if _DATA_PARAMETER_PATTERN.fullmatch(parameter.name)]
    if inputs:
        vector_names = {parameter.name.rstrip(_INDEX_CHARACTERS) for parameter in inputs}
        data_parameters = [
            parameter for parameter in data_parameters if parameter.name.rstrip(_INDEX_CHARACTERS) in vector_names
        ]
    if data_parameters:
        names = format_parameter_names(data_parameters)
        raise UsageError(
            f"the circuit has a feature map's data parameters ({names}), which cannot be trained as "
            "weights. Name them with --inputs, or as the inputs of its Ansatz. If they are weights, rename them: "
            "circuit.assign_parameters(ParameterVector('theta', circuit.num_parameters))"
        )


def format_parameter_names(parameters: Sequence[Parameter]) -> str:
    """Format the names for an error message, abbreviating more than four as a range."""
    names = [parameter.name for parameter in parameters]
    return ", ".join(names) if len(names) <= 4 else f"{names[0]} to {names[-1]}"
