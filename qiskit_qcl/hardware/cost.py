"""Estimates of a transpiled experiment's QPU time and of the signal that it retains on a device."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qiskit_qcl.circuits.angles import Angle, is_variable
from qiskit_qcl.hardware.devices import Device
from qiskit_qcl.hardware.experiment import Experiment, compute_z_coefficients

JOB_OVERHEAD_SECONDS = 2.0
REFERENCE_SHOTS = 1024
GOOD_SIGNAL = 0.5
USABLE_SIGNAL = 0.2
NO_SIGNAL = 1e-3
_PATH_COUNT = 512

_Instruction = tuple[str, tuple[int, ...], list[Angle]]
"""A name, physical qubits and parameters."""


@dataclass(frozen=True)
class Assessment:
    """An estimated signal, with the shot count and the recommendation that follow from it."""

    signal: float
    """The estimated ratio of noisy to ideal expectation values."""

    @property
    def shots(self) -> int:
        """The shots that match the precision of `REFERENCE_SHOTS` without noise; a lower bound below `NO_SIGNAL`."""
        return math.ceil(REFERENCE_SHOTS / max(self.signal, NO_SIGNAL) ** 2)

    @property
    def is_usable(self) -> bool:
        return self.signal >= USABLE_SIGNAL

    @property
    def verdict(self) -> str:
        if self.signal < NO_SIGNAL:
            return f"Not worth running: less than {NO_SIGNAL:.1%} of the signal survives."
        if self.signal >= GOOD_SIGNAL:
            recommendation = "Worth running"
        elif self.is_usable:
            recommendation = "Marginal"
        else:
            recommendation = "Not worth running"
        decimal_count = 0 if self.signal >= 0.1 else 1
        return (
            f"{recommendation}: about {self.signal:.{decimal_count}%} of the signal survives, "
            f"so {self.shots:,} shots match {REFERENCE_SHOTS:,} without noise."
        )


def estimate_duration(experiment: Experiment, device: Device) -> float:
    """Estimate the seconds that the circuit takes per shot, including the measurement."""
    return float(experiment.circuit.estimate_duration(device.target))


def estimate_execution_seconds(experiment: Experiment, device: Device, rep_delay: float | None = None) -> float:
    """Estimate the seconds per shot of the reset, the circuit and `rep_delay`, which defaults to the device's."""
    delay = device.rep_delay if rep_delay is None else rep_delay
    return device.reset_seconds + estimate_duration(experiment, device) + delay


def estimate_qpu_seconds(execution_seconds: float, execution_count: int, jobs: int = 1) -> float:
    """Estimate the billed QPU seconds by IBM's formula, with `execution_seconds` from `estimate_execution_seconds`."""
    return JOB_OVERHEAD_SECONDS * jobs + execution_seconds * execution_count


def estimate_success_probability(experiment: Experiment, device: Device) -> float:
    """Return the product of the fidelities of all gates, delays and measurements, also outside the light cone."""
    probability = 1.0
    for name, qubits, params in _list_noisy_instructions(experiment):
        if name == "delay":
            longitudinal, transverse = np.exp(-params[0] * device.target.dt * device.decay_rates[qubits[0]])
            probability *= (3 + longitudinal + 2 * transverse) / 6
        else:
            probability *= 1 - device.error(name, qubits)
    return float(probability)


def estimate_signal(experiment: Experiment, device: Device, *, readout: bool = True) -> Assessment:
    """Estimate the retained signal by damping each sampled Pauli path with the errors that act on it.

    Errors outside the light cone act on no path. Readout errors count only if `readout` is true.

    Returns:
        The assessment of the mean signal over the paths.
    """
    signals = np.ones(_PATH_COUNT)
    for (name, qubits, params), x, z in sample_pauli_paths(experiment):
        if name == "delay":
            longitudinal, transverse = np.exp(-params[0] * device.target.dt * device.decay_rates[qubits[0]])
            signals *= np.where(x, transverse, np.where(z, longitudinal, 1))
        elif readout or name != "measure":
            signals *= 1 - compute_signal_loss(device, name, qubits) * (x | z)
    return Assessment(float(signals.mean()))


def compute_signal_loss(device: Device, name: str, qubits: tuple[int, ...]) -> float:
    """Convert an instruction's average infidelity or readout error rate to the fraction that a Pauli string loses."""
    return min(1.0, device.error(name, qubits) * (2 if len(qubits) == 1 else 4 / 3))


def sample_pauli_paths(experiment: Experiment) -> Iterator[tuple[_Instruction, np.ndarray, np.ndarray]]:
    """Propagate a sample of the measured Pauli strings backwards through the circuit, ignoring signs.

    A rotation turns a string into a sum of two. Each path picks one of them at random, as if the angles were unknown.

    Yields:
        Each noisy instruction in reverse order, with masks of the paths that have an X and a Z component on its qubits.
    """
    rng = np.random.default_rng(0)
    instructions = _list_noisy_instructions(experiment)
    active = {qubit for _, qubits, _ in instructions for qubit in qubits}
    # For each path, the X and Z parts of its string on each qubit. A Clifford gate permutes them.
    x = {qubit: np.zeros(_PATH_COUNT, dtype=bool) for qubit in active}
    z = {qubit: np.zeros(_PATH_COUNT, dtype=bool) for qubit in active}
    strings = _sample_measured_strings(experiment.outcome_values, rng)
    for bit, qubit in enumerate(experiment.measured_qubits):
        z[qubit] = (strings >> bit) % 2 == 1

    for name, qubits, params in reversed(instructions):
        a, b = qubits[0], qubits[-1]
        if name == "rz":
            branch_probability = 0.5 if is_variable(params[0]) else math.sin(params[0]) ** 2
            if branch_probability > 1e-9:
                z[a] ^= x[a] & (branch_probability > 1 - 1e-9 or rng.random(_PATH_COUNT) < branch_probability)
            continue
        yield (name, qubits, params), x[a] | x[b], z[a] | z[b]
        if name == "sx":
            x[a] ^= z[a]
        elif name == "cz":
            z[a], z[b] = z[a] ^ x[b], z[b] ^ x[a]
        elif name == "cx":
            z[a], x[b] = z[a] ^ z[b], x[b] ^ x[a]
        elif name == "ecr":
            anticommutes = x[a] ^ z[b]
            z[a], x[b] = z[a] ^ anticommutes, x[b] ^ anticommutes


def _sample_measured_strings(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample bit masks of the observables' Z strings, in proportion to their squared coefficients."""
    weights = (compute_z_coefficients(values) ** 2).sum(axis=0)
    # Noise does not affect the identity term, so it is sampled only if there is no other term.
    weights[0] = not weights[1:].any()
    return rng.choice(len(weights), _PATH_COUNT, p=weights / weights.sum())


def _list_noisy_instructions(experiment: Experiment) -> list[_Instruction]:
    """List the instructions, without the harmless delays before a qubit's first pulse and after its last gate."""
    circuit = experiment.circuit
    index = {qubit: position for position, qubit in enumerate(circuit.qubits)}
    instructions: list[_Instruction] = []
    pending_delays: dict[int, list[_Instruction]] = {}
    for instruction in circuit.data:
        qubits = tuple(index[qubit] for qubit in instruction.qubits)
        entry = (instruction.name, qubits, instruction.params)
        if instruction.name == "delay":
            pending_delays.get(qubits[0], []).append(entry)
            continue
        for qubit in qubits:
            instructions += pending_delays.get(qubit, [])
            if qubit in pending_delays or instruction.name != "rz":
                pending_delays[qubit] = []
        instructions.append(entry)
    return instructions
