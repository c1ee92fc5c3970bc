"""IBM's limits on circuits and jobs, which its client leaves unchecked."""

from collections import Counter

from qiskit import QuantumCircuit
from qiskit.transpiler import Target
from qiskit_ibm_runtime.utils.utils import is_isa_circuit

from qiskit_qcl.errors import QclError, UsageError

MAX_EXECUTIONS = 10_000_000
MAX_JOB_SECONDS = 3 * 3600
MAX_JOB_BYTES = 50_000_000
MAX_CONTROL_INSTRUCTIONS = 26_800_000
_MAX_GATES = {"two-qubit": 5_000_000, "rz": 30_000_000, "sx": 20_000_000}
_CONTROL_INSTRUCTIONS = {"rz": 1, "delay": 1, "sx": 2, "x": 2, "measure": 10}
_TWO_QUBIT_INSTRUCTIONS = 5
# Generous sizes in an upload. A twirled circuit travels with the recipe for its random gates.
_BYTES_PER_VALUE, _BYTES_PER_GATE, _BYTES_PER_TWIRLED_GATE = 11, 30, 300


def require_instructions(circuit: QuantumCircuit, target: Target, device: str) -> None:
    """Refuse a circuit that is not in the device's instruction set."""
    problem = is_isa_circuit(circuit, target)
    if problem:
        raise QclError(f"{device} cannot run this run's circuit any more; start a new run. {problem}")


def count_circuits_per_job(circuit: QuantumCircuit, twirled: bool = False) -> int:
    """Return how many such circuits fit in one job. Raise `UsageError` if not even one does."""
    return min(
        MAX_CONTROL_INSTRUCTIONS // _count_control_instructions(circuit),
        MAX_JOB_BYTES // 2 // ((_BYTES_PER_TWIRLED_GATE if twirled else _BYTES_PER_GATE) * len(circuit.data)),
    )


def split_request(
    parameters: int, samples: int, rows: int, shots: int, seconds_per_row: float, most_samples: int | None = None
) -> list[tuple[slice, slice]]:
    """Return the samples and rows of each job. A sample's rows are split only if they exceed one job."""
    most = _count_rows_per_job(parameters, shots, seconds_per_row)
    most_samples = most // rows if most_samples is None else min(most // rows, most_samples)
    return [(some, part) for some in _make_slices(samples, most_samples or 1) for part in _make_slices(rows, most)]


def _count_rows_per_job(parameters: int, shots: int, seconds_per_row: float) -> int:
    """Return the rows of parameter values in a job, at half of the time and upload limits, since both are estimates."""
    most = min(
        MAX_EXECUTIONS // shots,
        int(MAX_JOB_SECONDS / 2 / seconds_per_row),
        MAX_JOB_BYTES // 2 // (_BYTES_PER_VALUE * max(1, parameters)),
    )
    if not most:
        raise UsageError(f"{shots:,} shots of one circuit are more than a job may hold")
    return most


def _make_slices(count: int, size: int) -> list[slice]:
    return [slice(start, min(count, start + size)) for start in range(0, count, size)]


def _count_control_instructions(circuit: QuantumCircuit) -> int:
    """Return the control instructions on the busiest qubit. Raise `UsageError` if they exceed IBM's limits."""
    gates = Counter(circuit.count_ops()) + Counter({"two-qubit": circuit.num_nonlocal_gates()})
    for name, most in _MAX_GATES.items():
        if gates[name] > most:
            raise UsageError(f"the circuit has {gates[name]:,} {name} gates; IBM allows {most:,}")
    load: Counter[object] = Counter()
    for instruction in circuit.data:
        for qubit in instruction.qubits:
            load[qubit] += _CONTROL_INSTRUCTIONS.get(instruction.name, _TWO_QUBIT_INSTRUCTIONS)
    busiest = max(load.values())
    if busiest > MAX_CONTROL_INSTRUCTIONS:
        raise UsageError(
            f"the circuit needs {busiest:,} control instructions on a qubit; IBM allows {MAX_CONTROL_INSTRUCTIONS:,}"
        )
    return busiest
