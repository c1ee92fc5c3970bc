"""Aer noise models for `--noise` and for a device."""

from functools import lru_cache
from types import SimpleNamespace

from qiskit import QuantumCircuit
from qiskit.circuit.library import RXGate, RZZGate
from qiskit.providers import QubitProperties
from qiskit.transpiler import InstructionProperties, Target
from qiskit_aer.noise import (
    NoiseModel,
    QuantumError,
    ReadoutError,
    amplitude_damping_error,
    coherent_unitary_error,
    depolarizing_error,
    thermal_relaxation_error,
)

from qiskit_qcl.hardware.devices import Device, get_used_instructions
from qiskit_qcl.hardware.noise import Noise

_PULSES = ["sx", "x"]
_ENTANGLERS = ["cx", "cz", "ecr"]
_PULSE_ERROR_FRACTION = 0.1


def build_uniform_noise_model(noise: Noise) -> NoiseModel:
    """Build a noise model with the same errors on every qubit. `noise.scale` is ignored."""
    model = NoiseModel()
    for gates, qubit_count, fraction in ((_PULSES, 1, _PULSE_ERROR_FRACTION), (_ENTANGLERS, 2, 1.0)):
        for error in _build_gate_errors(noise, qubit_count, fraction):
            model.add_all_qubit_quantum_error(error, gates, warnings=False)
    if error_rate := noise.readout:
        model.add_all_qubit_readout_error(ReadoutError([[1 - error_rate, error_rate], [error_rate, 1 - error_rate]]))
    return model


def _build_gate_errors(noise: Noise, qubit_count: int, fraction: float) -> list[QuantumError]:
    """Build the errors of a gate on `qubit_count` qubits, with each level in `noise` multiplied by `fraction`."""

    def apply_to_each_qubit(error: QuantumError) -> QuantumError:
        return error if qubit_count == 1 else error.tensor(error)

    errors = []
    if noise.coherent:
        rotation = (RXGate if qubit_count == 1 else RZZGate)(fraction * noise.coherent)
        errors.append(coherent_unitary_error(rotation.to_matrix()))
    if noise.depolarizing:
        errors.append(depolarizing_error(fraction * noise.depolarizing, qubit_count))
    if noise.damping:
        errors.append(apply_to_each_qubit(amplitude_damping_error(fraction * noise.damping, canonical_kraus=False)))
    if noise.thermal:
        errors.append(apply_to_each_qubit(thermal_relaxation_error(1, 1, fraction * noise.thermal)))
    return errors


def build_device_noise_model(
    device: Device, circuit: QuantumCircuit, scale: float = 1.0, *, averaged_readout: bool = False
) -> NoiseModel:
    """Build the part of `NoiseModel.from_backend` that a transpiled circuit uses. The full model takes seconds.

    `scale` multiplies the calibrated gate errors, readout errors and decay rates. Aer uses the same readout error rate
    for 0 and 1; here that requires `averaged_readout`.

    Returns:
        The noise model, which is cached and must not be modified.
    """
    return _build_cached_device_noise_model(device, get_used_instructions(circuit), scale, averaged_readout)


# A run opens several engines, each with all replicas on the device.
@lru_cache(maxsize=64)
def _build_cached_device_noise_model(
    device: Device, gates: frozenset[tuple[str, tuple[int, ...]]], scale: float, averaged_readout: bool
) -> NoiseModel:
    if not scale:
        return NoiseModel()
    target = device.target
    qubit_properties = target.qubit_properties and [
        _scale_decay_rates(qubit, scale) for qubit in target.qubit_properties
    ]
    partial_target = Target(num_qubits=target.num_qubits, dt=target.dt, qubit_properties=qubit_properties)
    for name, properties_by_qubits in target.items():
        used_properties = {
            qubits: InstructionProperties(properties.duration, _scale_error_rate(properties.error or 0.0, scale, 1.0))
            for qubits, properties in properties_by_qubits.items()
            if properties and (name, qubits) in gates
        }
        if used_properties:
            partial_target.add_instruction(target.operation_from_name(name), used_properties, name=name)
    backend = SimpleNamespace(version=2, target=partial_target, dt=target.dt, operation_names=[*target])
    model = NoiseModel.from_backend(backend, readout_error=False)
    for qubit in sorted(qubits[0] for name, qubits in gates if name == "measure"):
        error_rates = [device.error("measure", (qubit,))] * 2 if averaged_readout else device.readout_flips(qubit)
        # At an error rate of 0.5, a measured bit has no information left.
        p10, p01 = (_scale_error_rate(error_rate, scale, 0.5) for error_rate in error_rates)
        model.add_readout_error(ReadoutError([[1 - p10, p10], [p01, 1 - p01]]), [qubit])
    return model


def _scale_decay_rates(qubit: QubitProperties, scale: float) -> QubitProperties:
    return QubitProperties(qubit.t1 and qubit.t1 / scale, qubit.t2 and qubit.t2 / scale, qubit.frequency)


def _scale_error_rate(error: float, scale: float, max_error: float) -> float:
    """Return `scale * error`, limited to `max_error` or to `error` itself if that is larger."""
    return min(scale * error, max(error, max_error))
