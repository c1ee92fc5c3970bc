"""Every use of Aer's private attributes. Aer has no public API to inspect or serialize a noise model."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from qiskit.circuit import Delay, Instruction
from qiskit.quantum_info import SuperOp
from qiskit_aer.noise import NoiseModel, QuantumError, ReadoutError, RelaxationNoisePass

from qiskit_qcl.errors import UsageError

Qubits = tuple[int, ...]
ALL_QUBITS: Qubits = ()
"""The qubit key of a default error, which applies to all qubits that have no local error."""
_CACHEABLE_OPERATIONS = {"id", "x", "y", "z", "pauli", "reset", "kraus"}


def get_quantum_errors(model: NoiseModel) -> dict[tuple[str, Qubits], QuantumError]:
    """Return the quantum errors of `model`, by instruction label and qubits."""
    errors = {(label, ALL_QUBITS): error for label, error in model._default_quantum_errors.items()}
    for label, errors_by_qubits in model._local_quantum_errors.items():
        errors |= {(label, tuple(map(int, qubits))): error for qubits, error in errors_by_qubits.items()}
    return errors


def get_readout_errors(model: NoiseModel) -> dict[Qubits, ReadoutError]:
    """Return the readout errors of `model`, by qubits."""
    errors = {tuple(map(int, qubits)): error for qubits, error in model._local_readout_errors.items()}
    if model._default_readout_error is not None:
        errors[ALL_QUBITS] = model._default_readout_error
    return errors


def get_noise_passes(model: NoiseModel) -> list[Any]:
    """Return the model's mutable list of passes, where `NoiseModel.from_backend` puts idle-qubit relaxation."""
    return model._custom_noise_passes


def get_inserted_error(instruction: Instruction) -> QuantumError:
    """Return the error of a `quantum_channel` instruction that a noise pass inserted into a circuit."""
    return instruction._quantum_error


def compute_superoperator(error: Any, operation_cache: dict[tuple, np.ndarray]) -> SuperOp:
    """Compute `error.to_quantumchannel()`, with each operation's superoperator cached in `operation_cache`.

    A device's error has about a hundred Pauli gates and resets, whose superoperators Aer would recompute each time.

    Returns:
        The superoperator of `error`.
    """
    if type(error) is not QuantumError:
        return error.to_quantumchannel()
    total = np.zeros((4**error.num_qubits,) * 2, complex)
    for probability, circuit in zip(error.probabilities, error.circuits, strict=True):
        product = probability * np.eye(len(total))
        for instruction in circuit.data:
            qubits = tuple(circuit.find_bit(qubit).index for qubit in instruction.qubits)
            gate = instruction.operation
            width = error.num_qubits
            if gate.name not in _CACHEABLE_OPERATIONS:
                return error.to_quantumchannel()
            key = (gate.name, qubits, width, *(np.asarray(param).tobytes() for param in gate.params))
            if key not in operation_cache:
                operation_cache[key] = SuperOp(np.eye(4**width)).compose(gate, qubits).data
            product = operation_cache[key] @ product
        total += product
    return SuperOp(total)


def serialize_noise_model(model: NoiseModel) -> dict[str, np.ndarray]:
    """Serialize `model` as arrays that do not depend on the order in which its errors were added.

    Returns:
        Arrays by name. `index` is JSON that lists where each error applies. The k-th quantum error is the superoperator
        `channel_k`, the k-th readout error is the matrix `readout_k`, and `relaxation_k` has the k-th pass's T1, T2 and
        excited-state populations.

    Raises:
        UsageError: If the model has a pass other than the relaxation of delays.
    """
    channels = sorted(get_quantum_errors(model).items())
    readouts = sorted(get_readout_errors(model).items())
    arrays = {f"channel_{k}": compute_superoperator(error, {}).data for k, (_, error) in enumerate(channels)}
    arrays |= {f"readout_{k}": np.array(error.probabilities) for k, (_, error) in enumerate(readouts)}
    for k, noise_pass in enumerate(get_noise_passes(model)):
        if type(noise_pass) is not RelaxationNoisePass or noise_pass._ops != (Delay,):
            raise UsageError(
                f"the noise model's {type(noise_pass).__name__} cannot be stored with a run; "
                "only the relaxation of delays can. Give its errors to the model with add_quantum_error, "
                "or use the model with make_engine"
            )
        arrays[f"relaxation_{k}"] = np.array([noise_pass._t1s, noise_pass._t2s, noise_pass._p1s], dtype=float)
    index = {
        "basis_gates": model.basis_gates,
        "channels": [key for key, _ in channels],
        "readouts": [qubits for qubits, _ in readouts],
        "relaxation_dt": [noise_pass._dt for noise_pass in get_noise_passes(model)],
    }
    return {"index": np.frombuffer(json.dumps(index).encode(), dtype=np.uint8), **arrays}


def deserialize_noise_model(arrays: Mapping[str, np.ndarray]) -> NoiseModel:
    """Invert `serialize_noise_model`. The result simulates and serializes bit for bit like the original."""
    index = json.loads(arrays["index"].tobytes())
    model = NoiseModel(basis_gates=index["basis_gates"])
    for k, (label, qubits) in enumerate(index["channels"]):
        error = _StoredError(SuperOp(arrays[f"channel_{k}"]))
        if qubits:
            model.add_quantum_error(error, label, qubits, warnings=False)
        else:
            model.add_all_qubit_quantum_error(error, label, warnings=False)
    for k, qubits in enumerate(index["readouts"]):
        if qubits:
            model.add_readout_error(arrays[f"readout_{k}"], qubits, warnings=False)
        else:
            model.add_all_qubit_readout_error(arrays[f"readout_{k}"], warnings=False)
    for k, dt in enumerate(index["relaxation_dt"]):
        t1s, t2s, populations = arrays[f"relaxation_{k}"].tolist()
        get_noise_passes(model).append(RelaxationNoisePass(t1s, t2s, dt, Delay, populations))
    return model


class _StoredError(QuantumError):
    """An error that retains its superoperator, which Aer's conversion to Kraus operators and back would round."""

    def __init__(self, channel: SuperOp) -> None:
        super().__init__(channel)
        self._channel = channel

    def ideal(self) -> bool:
        return False

    def to_quantumchannel(self) -> SuperOp:
        return self._channel
