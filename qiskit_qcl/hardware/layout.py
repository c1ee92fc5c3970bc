"""Layout and routing: the best qubits by calibration data, with swaps only if the circuit does not embed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

import numpy as np
import rustworkx as rx
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction, Qubit
from qiskit.circuit.library import CZGate, HGate
from qiskit.transpiler import CouplingMap, PassManager
from qiskit.transpiler.passes import SabreLayout, SabreSwap

from qiskit_qcl.errors import UsageError
from qiskit_qcl.hardware.devices import Device

SEED = 11
_BEAM_WIDTH = 4096
# By default Sabre runs one trial per core, so the result would depend on the machine.
_SABRE_TRIALS = 8
# Each extra qubit makes noisy simulation four times as expensive, so it has to save 5% of the errors.
_PENALTY_PER_QUBIT = 1.05
# With this many two-qubit gates no signal remains on a device, so more routing attempts only cost time.
_MULTI_SEED_GATE_LIMIT = 1500


def compute_graph_distances(graph: rx.PyGraph) -> np.ndarray:
    """Compute the distances between all nodes of `graph`, which are infinite where there is no path.

    This runs on one thread, because the thread pool of rustworkx does not survive a fork.

    Returns:
        A matrix of shape (nodes, nodes).
    """
    return rx.distance_matrix(graph, parallel_threshold=len(graph) + 1, null_value=np.inf)


@dataclass(frozen=True)
class RoutedCircuit:
    """A routed circuit, whose qubit k is the device's qubit `physical[k]`.

    Logical qubit q starts on the circuit's qubit `initial_layout[q]` and ends on `final_layout[q]`.
    """

    circuit: QuantumCircuit
    physical: Sequence[int]
    initial_layout: Sequence[int]
    final_layout: Sequence[int]


@dataclass(frozen=True)
class _CircuitResourceCounts:
    """A circuit's CZ gates per pair (a symmetric matrix), pulses and measurements per qubit, and CZ depth."""

    gates: np.ndarray
    pulses: np.ndarray
    measurements: np.ndarray
    depth: int

    @classmethod
    def from_circuit(cls, circuit: QuantumCircuit, measured: Sequence[int]) -> _CircuitResourceCounts:
        qubit_count = circuit.num_qubits
        index = {qubit: position for position, qubit in enumerate(circuit.qubits)}
        gates = np.zeros((qubit_count, qubit_count))
        pulses = np.zeros(qubit_count)
        depths = [0] * qubit_count
        for instruction in circuit.data:
            qubits = [index[qubit] for qubit in instruction.qubits]
            if instruction.name == "cz":
                a, b = qubits
                gates[a, b] += 1
                depths[a] = depths[b] = max(depths[a], depths[b]) + 1
            elif instruction.name not in ("rz", "barrier"):
                pulses[qubits[0]] += 1 + instruction.is_parameterized()
        return cls(gates + gates.T, pulses, np.bincount(measured, minlength=qubit_count), max(depths))


class _DeviceErrorTable:
    """A device's error rates as arrays, for an additive cost function."""

    def __init__(self, device: Device) -> None:
        qubit_count = device.target.num_qubits
        self.coupler_errors = np.zeros((qubit_count, qubit_count))
        self.graph = rx.PyGraph(multigraph=False)
        self.graph.add_nodes_from(range(qubit_count))
        for (a, b), gate in device.couplers.items():
            self.coupler_errors[a, b] = self.coupler_errors[b, a] = device.error(gate, (a, b))
            self.graph.add_edge(a, b, None)
        self.distances = compute_graph_distances(self.graph)
        self.pulse_errors = np.array([device.error("sx", (qubit,)) for qubit in range(qubit_count)])
        self.readout_errors = np.array([device.error("measure", (qubit,)) for qubit in range(qubit_count)])
        layer_seconds = np.median([device.get_duration(gate, pair) for pair, gate in device.couplers.items()] or [0])
        self.errors_per_layer = layer_seconds * device.decay_rates @ [1 / 6, 1 / 3]

    def compute_qubit_costs(self, resources: _CircuitResourceCounts) -> np.ndarray:
        """Compute the expected error of each circuit qubit (row) on each device qubit (column)."""
        # Gate errors already cover a qubit's decay while it is busy.
        gate_counts = resources.gates.sum(axis=1)
        return (
            np.outer(resources.pulses, self.pulse_errors)
            + np.outer(resources.measurements, self.readout_errors)
            + np.outer((resources.depth - gate_counts) * (gate_counts > 0), self.errors_per_layer)
        )

    def compute_layout_cost(self, resources: _CircuitResourceCounts, physical: Sequence[int]) -> float:
        """Compute the total expected error of a circuit whose qubit k is the device's `physical[k]`."""
        qubit_cost = self.compute_qubit_costs(resources)[range(len(physical)), physical].sum()
        return float(qubit_cost + (resources.gates * self.coupler_errors[np.ix_(physical, physical)]).sum() / 2)

    def find_best_layout(self, resources: _CircuitResourceCounts) -> list[int] | None:
        """Find by beam search the lowest-cost layout in which all interacting pairs are coupled, or return None."""
        interaction_graph = rx.PyGraph.from_adjacency_matrix(resources.gates)
        circuit_distances = compute_graph_distances(interaction_graph)
        qubit_costs = self.compute_qubit_costs(resources)
        beam = np.zeros((1, 0), dtype=int)
        costs = np.zeros(1)
        order: list[int] = []
        while unassigned := [qubit for qubit in range(len(circuit_distances)) if qubit not in order]:
            qubit = max(unassigned, key=lambda q: (resources.gates[q, order].sum(), resources.gates[q].sum()))
            counts = resources.gates[qubit, order]
            if counts.any():
                rows, candidates = np.nonzero((self.distances == 1)[beam[:, counts.argmax()]])
            else:
                rows, candidates = np.indices((len(beam), len(self.distances))).reshape(2, -1)
            # No distance on the device may exceed that in the interaction graph. This lets a ring close.
            device_distances = self.distances[beam[rows], candidates[:, None]]
            is_feasible = ((device_distances > 0) & (device_distances <= circuit_distances[qubit, order])).all(axis=1)
            rows, candidates = rows[is_feasible], candidates[is_feasible]
            if not len(rows):
                return None
            costs = costs[rows] + qubit_costs[qubit, candidates]
            costs += (self.coupler_errors[beam[rows], candidates[:, None]] * counts).sum(axis=1)
            retained = np.argsort(costs, kind="stable")[:_BEAM_WIDTH]
            beam = np.column_stack([beam[rows[retained]], candidates[retained]])
            costs = costs[retained]
            order.append(qubit)
        return beam[0, np.argsort(order)].tolist()


_get_error_table = lru_cache(maxsize=8)(_DeviceErrorTable)


def choose_layout(circuit: QuantumCircuit, measured: Sequence[int], device: Device) -> RoutedCircuit:
    """Lay out and route a circuit of CZ and single-qubit gates, after which the qubits `measured` are measured.

    Returns:
        The candidate with the lowest expected error. It has no swaps if a layout without them is found.

    Raises:
        UsageError: If `device` has too few connected qubits in service.
    """
    error_table = _get_error_table(device)
    qubit_count = circuit.num_qubits
    connected = max((sorted(component) for component in rx.connected_components(error_table.graph)), key=len)
    if qubit_count > len(connected):
        raise UsageError(
            f"the circuit needs {qubit_count} connected qubits; {device.name} has {len(connected)} in service"
        )
    if physical := error_table.find_best_layout(_CircuitResourceCounts.from_circuit(circuit, measured)):
        return RoutedCircuit(circuit, physical, range(qubit_count), range(qubit_count))

    scored_candidates = []
    for candidate in _generate_routed_candidates(circuit, error_table, connected):
        # Routing ignores errors, so its result moves to the best qubits with the same connectivity.
        final_measured = [candidate.final_layout[qubit] for qubit in measured]
        resources = _CircuitResourceCounts.from_circuit(candidate.circuit, final_measured)
        layouts = filter(None, [error_table.find_best_layout(resources), candidate.physical])
        cost, physical = min((error_table.compute_layout_cost(resources, layout), list(layout)) for layout in layouts)
        scored_candidates.append((cost * _PENALTY_PER_QUBIT ** len(physical), replace(candidate, physical=physical)))
    _, best_candidate = min(scored_candidates, key=lambda scored: scored[0])
    return best_candidate


def _generate_routed_candidates(
    circuit: QuantumCircuit, error_table: _DeviceErrorTable, connected: list[int]
) -> Iterator[RoutedCircuit]:
    """Yield `circuit` routed on a chain in its qubit order, on a compact region, and on all of `connected`."""
    qubit_count = circuit.num_qubits
    line = _CircuitResourceCounts(
        np.eye(qubit_count, k=1) + np.eye(qubit_count, k=-1), np.ones(qubit_count), np.ones(qubit_count), 2
    )
    if chain := error_table.find_best_layout(line):
        router = SabreSwap(CouplingMap.from_line(qubit_count), "decay", seed=SEED, trials=_SABRE_TRIALS)
        yield _route_circuit(circuit, router, chain)
    nearest = np.argsort(error_table.distances[connected], axis=1, kind="stable")[:, :qubit_count]
    compact_region = min(nearest.tolist(), key=lambda qubits: error_table.distances[np.ix_(qubits, qubits)].sum())
    seed_count = 3 if circuit.num_nonlocal_gates() < _MULTI_SEED_GATE_LIMIT else 1
    seeds = range(SEED, SEED + seed_count)
    for region, seed in product((compact_region, connected), seeds):
        coupling = CouplingMap(np.argwhere(error_table.distances[np.ix_(region, region)] == 1).tolist())
        router = SabreLayout(
            coupling, seed=seed, max_iterations=2, swap_trials=_SABRE_TRIALS, layout_trials=_SABRE_TRIALS
        )
        yield _route_circuit(circuit, router, region)


def _route_circuit(circuit: QuantumCircuit, router: SabreLayout | SabreSwap, region: list[int]) -> RoutedCircuit:
    routed = PassManager(router).run(circuit)
    initial_layout = routed.layout.initial_index_layout(filter_ancillas=True)
    final_layout = routed.layout.final_index_layout()
    compacted, used = remove_idle_qubits(routed, required_qubits=initial_layout)
    physical = [region[qubit] for qubit in used]
    return RoutedCircuit(
        _decompose_swaps(compacted), physical, [*map(used.index, initial_layout)], [*map(used.index, final_layout)]
    )


def _decompose_swaps(circuit: QuantumCircuit) -> QuantumCircuit:
    """Replace each swap by three blocks of a CZ and two Hadamards.

    The swap moves before pending single-qubit gates. If it then follows a CZ on its pair, its first CZ cancels that.

    Returns:
        An equivalent circuit without swaps.
    """
    written: list[CircuitInstruction | None] = []
    pending: dict[Qubit, list[CircuitInstruction]] = {qubit: [] for qubit in circuit.qubits}
    last_cz_index: dict[Qubit, int] = {}

    def flush_pending_gates(qubits: Sequence[Qubit]) -> None:
        for qubit in qubits:
            written.extend(gate.replace(qubits=[qubit]) for gate in pending[qubit])
            pending[qubit] = []

    for instruction in circuit.data:
        qubits = instruction.qubits
        if len(qubits) == 1:
            pending[qubits[0]].append(instruction)
        elif instruction.name == "swap":
            a, b = qubits
            pending[a], pending[b] = pending[b], pending[a]
            block = [CircuitInstruction(CZGate(), qubits), *(CircuitInstruction(HGate(), [q]) for q in qubits)]
            previous_index = last_cz_index.pop(a, -1)
            if previous_index == last_cz_index.pop(b, -2):
                written[previous_index] = None
                written += (block * 3)[1:]
            else:
                written += block * 3
        else:
            flush_pending_gates(qubits)
            for qubit in qubits:
                last_cz_index.pop(qubit, None)
            if instruction.name == "cz":
                last_cz_index.update(dict.fromkeys(qubits, len(written)))
            written.append(instruction)
    flush_pending_gates(circuit.qubits)
    return QuantumCircuit.from_instructions([gate for gate in written if gate is not None], qubits=circuit.qubits)


def remove_idle_qubits(
    circuit: QuantumCircuit, required_qubits: Sequence[int] = ()
) -> tuple[QuantumCircuit, list[int]]:
    """Remove the qubits that have only delays, except for those in `required_qubits`.

    Returns:
        The smaller circuit, and the original index of each of its qubits.
    """
    used_qubits = {qubit for instruction in circuit.data if instruction.name != "delay" for qubit in instruction.qubits}
    active = sorted({circuit.find_bit(qubit).index for qubit in used_qubits} | set(required_qubits))
    compacted = QuantumCircuit(len(active))
    compacted.add_register(*circuit.cregs)
    qubit_map = {circuit.qubits[index]: qubit for index, qubit in zip(active, compacted.qubits, strict=True)}
    for instruction in circuit.data:
        if instruction.qubits[0] in qubit_map:
            compacted._append(instruction.replace(qubits=[qubit_map[qubit] for qubit in instruction.qubits]))
    return compacted, active
