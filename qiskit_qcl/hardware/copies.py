"""Replicas of a transpiled experiment on other qubits, and their composition into one circuit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from qiskit_qcl.circuits.angles import AngleMap
from qiskit_qcl.hardware.cost import NO_SIGNAL, estimate_signal
from qiskit_qcl.hardware.devices import Device
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.hardware.packing import QubitLayout
from qiskit_qcl.hardware.transpilation import extract_active_circuit, schedule_circuit


@dataclass(frozen=True)
class Copies:
    """The replicas of one experiment, each scheduled for its layout.

    Scheduling orders each replica's gates differently, so their common parameters are the trained rotations' angles.
    """

    experiments: list[Experiment]
    angles: AngleMap
    """The map from the ansatz's parameters to the parameters of each replica."""
    signals: list[float]
    """The fraction of each replica's signal that is expected to remain after its gates and delays."""


def replicate_experiment(transpiled: Experiment, device: Device, layouts: Sequence[QubitLayout]) -> Copies:
    """Copy the gates of `transpiled` onto each of `layouts`, and schedule each replica for its qubits."""
    source = transpiled.circuit
    theta = set(transpiled.theta)
    gates = [gate for gate in source.data if gate.name != "delay"]
    trained_indices = [
        index
        for index, gate in enumerate(gates)
        if gate.is_parameterized() and not theta.isdisjoint(gate.params[0].parameters)
    ]
    angles = AngleMap([gates[index].params[0] for index in trained_indices], transpiled.theta)
    rotations = ParameterVector("rotation", len(trained_indices))
    for index, rotation in zip(trained_indices, rotations, strict=True):
        gates[index] = gates[index].replace(params=[rotation])

    _, reference_layout = extract_active_circuit(transpiled)
    experiments = []
    for layout in layouts:
        qubit_map = {source.qubits[old]: source.qubits[new] for old, new in zip(reference_layout, layout, strict=True)}
        circuit = source.copy_empty_like()
        for gate in gates:
            circuit._append(gate.replace(qubits=[qubit_map[qubit] for qubit in gate.qubits]))
        experiments.append(replace(transpiled, circuit=schedule_circuit(circuit, device), theta=list(rotations)))
    signals = [max(NO_SIGNAL, estimate_signal(replica, device, readout=False).signal) for replica in experiments]
    return Copies(experiments, angles, signals)


def compose_replica_circuits(
    circuits: Sequence[QuantumCircuit], device: Device, *, aligned: bool = True
) -> QuantumCircuit:
    """Compose circuits on disjoint qubits of `device` into one circuit.

    If `aligned`, shorter circuits are delayed so that all are measured at the same time.

    Returns:
        The full circuit. With b classical bits per circuit, circuit c writes the bits from c * b.
    """
    bit_count = circuits[0].num_clbits
    full_circuit = QuantumCircuit(device.target.num_qubits, len(circuits) * bit_count, name="qcl")
    durations = [circuit.estimate_duration(device.target, unit="dt") for circuit in circuits]
    for index, (circuit, duration) in enumerate(zip(circuits, durations, strict=True)):
        if aligned and duration < max(durations):
            used_qubits = {circuit.find_bit(qubit).index for gate in circuit.data for qubit in gate.qubits}
            full_circuit.delay(round(max(durations) - duration), sorted(used_qubits))
        full_circuit.compose(circuit, clbits=range(index * bit_count, (index + 1) * bit_count), inplace=True)
    return full_circuit
