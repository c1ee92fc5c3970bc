"""Transpilation of an experiment to a device's instructions, done once with all parameters unbound.

Qiskit does not optimise parameterised gates after translation, so this package synthesises them: first with a minimal
number of CZ gates, then, after layout, with a minimal number of pulses. Both steps keep linear angles linear, and both
ignore the global phase.
"""

from dataclasses import replace
from functools import lru_cache

from qiskit import QuantumCircuit
from qiskit.transpiler import PassManager, passes

from qiskit_qcl.errors import UsageError
from qiskit_qcl.hardware.cz_synthesis import minimize_cz_count
from qiskit_qcl.hardware.devices import ENTANGLERS, Device
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.hardware.layout import RoutedCircuit, choose_layout, remove_idle_qubits
from qiskit_qcl.hardware.pulses import PulseSynthesizer


def transpile_experiment(experiment: Experiment, device: Device | None, *, fold: int = 1) -> Experiment:
    """Lay out `experiment` on `device`, translate it to native gates and schedule it as late as possible.

    Args:
        experiment: The logical experiment.
        device: The target. For None, the gates are rz, sx, x and cx between any qubits, and nothing is scheduled.
        fold: The noise scale factor: how many times each two-qubit gate is executed.

    Returns:
        The transpiled experiment. Its circuit's metadata give each logical qubit's physical qubit at the start
        (`initial_layout`) and at the end (`final_layout`).

    Raises:
        UsageError: If `fold` is not a positive odd number.
    """
    if fold < 1 or fold % 2 == 0:
        raise UsageError(f"fold must be 1, 3, 5 or another odd number, not {fold}")
    native = _transpile_to_native_gates(experiment, device)
    circuit = native.copy_empty_like()
    for instruction in native.data:
        # Each native two-qubit gate is its own inverse.
        for _ in range(fold if instruction.name in ENTANGLERS else 1):
            circuit._append(instruction)
    if device:
        circuit = schedule_circuit(circuit, device)
    return replace(experiment, circuit=circuit)


def schedule_circuit(circuit: QuantumCircuit, device: Device) -> QuantumCircuit:
    """Schedule each gate of `circuit` as late as possible, and fill idle time with delays."""
    pass_classes = (passes.ALAPScheduleAnalysis, passes.ConstrainedReschedule, passes.PadDelay)
    return PassManager([pass_class(target=device.target) for pass_class in pass_classes]).run(circuit)


def extract_active_circuit(experiment: Experiment) -> tuple[QuantumCircuit, list[int]]:
    """Return the experiment's circuit without idle qubits, and the remaining physical indices in ascending order."""
    return remove_idle_qubits(experiment.circuit)


def count_two_qubit_gates(experiment: Experiment) -> int:
    """Count the two-qubit gates of the loader, the ansatz and the routing together."""
    return experiment.circuit.num_nonlocal_gates()


def synthesize_unrouted_circuits(experiment: Experiment) -> tuple[QuantumCircuit, QuantumCircuit]:
    """Return a logical experiment's loader and ansatz in CZ and single-qubit gates, for all-to-all coupling."""
    loader = QuantumCircuit(experiment.circuit.qubits)
    ansatz = QuantumCircuit(experiment.circuit.qubits)
    current_circuit = loader if experiment.loader else ansatz
    for instruction in experiment.circuit.data:
        if instruction.name == "barrier":
            current_circuit = ansatz
        elif instruction.name != "measure":
            current_circuit.append(instruction, copy=False)
    return minimize_cz_count(loader), minimize_cz_count(ansatz)


@lru_cache(maxsize=8)
def _transpile_to_native_gates(experiment: Experiment, device: Device | None) -> QuantumCircuit:
    """Return the routed and measured circuit in native gates, before folding and scheduling."""
    circuit, ansatz = synthesize_unrouted_circuits(experiment)
    # The barrier keeps routing from starting on the ansatz while the loader is unfinished.
    circuit.barrier()
    circuit.compose(ansatz, inplace=True)
    measured = experiment.measured_qubits
    if device:
        routed = choose_layout(circuit, measured, device)
        qubit_count = device.target.num_qubits
        couplers = device.couplers
    else:
        qubit_count = circuit.num_qubits
        identity_layout = range(qubit_count)
        routed = RoutedCircuit(circuit, identity_layout, identity_layout, identity_layout)
        couplers = {}

    initial_layout = [routed.physical[qubit] for qubit in routed.initial_layout]
    final_layout = [routed.physical[qubit] for qubit in routed.final_layout]
    native = QuantumCircuit(qubit_count, len(measured), name="qcl")
    native.metadata = {"initial_layout": initial_layout, "final_layout": final_layout}
    PulseSynthesizer(native, couplers, set(experiment.theta)).write_circuit(routed.circuit, routed.physical)
    native.measure([final_layout[qubit] for qubit in measured], native.clbits)
    return native
