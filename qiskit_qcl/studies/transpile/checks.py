"""The two checks of every transpile report. Both use IBM's and Qiskit's code as an independent reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from qiskit.circuit import Parameter
from qiskit.quantum_info import Statevector
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.utils.utils import is_isa_circuit

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.encoding.loaders import Loader
from qiskit_qcl.errors import QclError
from qiskit_qcl.hardware.devices import Device
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.hardware.transpilation import extract_active_circuit

TOLERANCE = 1e-7
# Gates times amplitudes, which bounds both time and memory.
MAX_WORK = 2**32
MAX_WIDTH = 22


def check_instructions(transpiled: Sequence[Experiment], device: Device) -> dict[str, Any]:
    """Check with IBM's client that each circuit uses only instructions that `device` supports."""
    for experiment in transpiled:
        if problem := is_isa_circuit(experiment.circuit, device.target):
            raise QclError(f"the transpiled circuit is not in {device.name}'s instruction set: {problem}")
    return {"status": "passed"}


def compute_sample_bindings(ansatz: Ansatz, loader: Loader, sample: np.ndarray) -> dict[Parameter, float]:
    """Compute an experiment's input parameter values for `sample`, which is a state or a row of features."""
    if ansatz.inputs:
        return dict(zip(ansatz.inputs, sample, strict=True))
    return dict(zip(loader.circuit.parameters, loader.angles(sample[None])[0], strict=True))


def check_expectations(
    transpiled: Sequence[Experiment], ansatz: Ansatz, loader: Loader, states: np.ndarray, theta: np.ndarray
) -> dict[str, Any]:
    """Simulate the transpiled circuits without noise, and compare with the ansatz on the prepared states."""
    compacted = [extract_active_circuit(experiment) for experiment in transpiled]
    for circuit, _ in compacted:
        if circuit.num_qubits > MAX_WIDTH or len(circuit) * 2**circuit.num_qubits > MAX_WORK:
            reason = f"{len(circuit):,} instructions on {circuit.num_qubits} qubits are too many to simulate"
            return {"status": "skipped", "reason": reason}

    logical = ansatz.circuit.assign_parameters(dict(zip(ansatz.weights, theta, strict=True)))
    samples = [compute_sample_bindings(ansatz, loader, state) for state in states]
    if ansatz.inputs:
        final_states = [Statevector(logical.assign_parameters(sample)) for sample in samples]
    else:
        final_states = [Statevector(state).evolve(logical) for state in loader.prepared(states)]
    expected = np.array(
        [
            [final_state.expectation_value(observable).real for observable in ansatz.observables]
            for final_state in final_states
        ]
    )

    simulated = np.zeros_like(expected)
    simulator = AerSimulator(method="statevector")
    for experiment, (circuit, physical) in zip(transpiled, compacted, strict=True):
        circuit.data = [gate for gate in circuit.data if gate.name not in ("measure", "delay")]
        circuit.save_probabilities([physical.index(qubit) for qubit in experiment.measured_qubits])
        trained_bindings = dict(zip(experiment.theta, theta, strict=False))
        for row, sample in zip(simulated, samples, strict=True):
            result = simulator.run(circuit.assign_parameters(trained_bindings | sample, strict=False), shots=1).result()
            row += experiment.outcome_values @ result.data()["probabilities"]

    difference = float(np.abs(simulated - expected).max())
    scale = max(np.abs(observable.coeffs).sum() for observable in ansatz.observables)
    if not difference <= TOLERANCE * scale:
        raise QclError(f"the transpiled circuit's expectations differ from the logical ones by {difference:.2g}")
    return {"status": "passed", "states": len(states), "largest_difference": float(f"{difference:.0e}")}
