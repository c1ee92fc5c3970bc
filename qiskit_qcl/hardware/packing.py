"""Selection of layouts for the replicas of a circuit, such that no two share a qubit or are joined by a coupler."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np
from cachetools import LRUCache, cached
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import csr_array

from qiskit_qcl.hardware.cost import compute_signal_loss, sample_pauli_paths
from qiskit_qcl.hardware.devices import ENTANGLERS, Device
from qiskit_qcl.hardware.experiment import Experiment
from qiskit_qcl.hardware.transpilation import extract_active_circuit

QubitLayout = tuple[int, ...]
"""A layout: the physical qubit that replaces each active qubit of a transpiled circuit, in their ascending order."""

# A replica with less than this fraction of the best replica's signal adds little precision, and risks crosstalk.
MIN_SIGNAL_FRACTION = 0.5
_BEAM_WIDTH_PER_QUBIT = 24
# A time limit would make the result depend on the machine.
_MILP_OPTIONS = {"node_limit": 20, "mip_rel_gap": 0.005}
_MIN_SIGNAL = 1e-12


def find_replica_layouts(
    transpiled: Experiment, device: Device, max_count: int | None = None, needed: int = 1
) -> list[QubitLayout]:
    """Select disjoint layouts that maximize the sum of squared signals, which measures the information per shot.

    Args:
        transpiled: The experiment, transpiled for `device`.
        device: The device.
        max_count: The maximum number of layouts, or None for no limit.
        needed: Layouts below `MIN_SIGNAL_FRACTION` of the best signal are used only to reach this count.

    Returns:
        At least one layout, in descending order of signal.
    """
    reference_layout = tuple(extract_active_circuit(transpiled)[1])
    if max_count == 1:
        return [reference_layout]
    qubit_damping, pair_damping = _compute_damping(transpiled, device, reference_layout)
    layouts, damping = _find_candidate_layouts(device, qubit_damping, pair_damping)
    if not len(layouts):
        return [reference_layout]
    scores = np.exp(2 * (damping.min() - damping))
    is_eligible = scores >= MIN_SIGNAL_FRACTION**2
    selected = _select_disjoint_layouts(device, layouts[is_eligible], scores[is_eligible], max_count)
    if len(selected) < needed:
        selected = max(selected, _select_disjoint_layouts(device, layouts, scores + 1, needed), key=len)
    return selected


def select_model_layouts(
    find_layouts: Callable[[int | None, int], list[QubitLayout]], circuit_count: int, max_count: int | None
) -> list[QubitLayout]:
    """Select layouts for a model of `circuit_count` circuits, the same number for each circuit.

    `find_layouts` takes the `max_count` and `needed` of `find_replica_layouts`.

    Returns:
        A multiple of `circuit_count` layouts, or all of them if there are fewer.
    """
    layouts = find_layouts(max_count, min(circuit_count, max_count or circuit_count))
    layouts_per_circuit = len(layouts) // circuit_count
    if layouts_per_circuit == 1:
        return find_layouts(circuit_count, circuit_count)
    return layouts[: layouts_per_circuit * circuit_count or None]


def count_chain_replicas(device: Device, num_qubits: int) -> int:
    """Count the disjoint chains of `num_qubits` qubits that fit on the working qubits and couplers of `device`."""
    device_qubit_count = device.target.num_qubits
    qubit_damping = np.zeros((num_qubits, device_qubit_count))
    coupled = np.full((device_qubit_count, device_qubit_count), np.inf)
    for a, b in device.couplers:
        coupled[a, b] = coupled[b, a] = 0
    layouts, _ = _find_candidate_layouts(
        device, qubit_damping, {(link, link + 1): coupled for link in range(num_qubits - 1)}
    )
    return len(_select_disjoint_layouts(device, layouts, np.ones(len(layouts)), None))


def _compute_damping(
    transpiled: Experiment, device: Device, reference_layout: QubitLayout
) -> tuple[np.ndarray, dict[QubitLayout, np.ndarray]]:
    """Compute -log(signal) of each circuit qubit on each device qubit, and of each pair on each device pair.

    Returns:
        An array (circuit qubits, device qubits), and a square matrix per interacting pair. The matrix is infinite
        where the device has no working coupler with the pair's gate.
    """
    exposure: dict[tuple[str, QubitLayout], float] = defaultdict(float)
    device_qubit_count = device.target.num_qubits
    qubit_damping = np.zeros((len(reference_layout), device_qubit_count))
    for (name, qubits, params), x, z in sample_pauli_paths(transpiled):
        if name == "delay":
            path_fractions = [np.mean(z & ~x), np.mean(x)]
            qubit_damping[reference_layout.index(qubits[0])] += (
                params[0] * device.target.dt * device.decay_rates @ path_fractions
            )
        else:
            exposure[name, tuple(map(reference_layout.index, qubits))] += np.mean(x | z)

    def compute_path_damping(name: str, qubits: QubitLayout) -> float:
        return -np.log(max(1 - compute_signal_loss(device, name, qubits), _MIN_SIGNAL))

    pair_damping = {}
    for (name, indices), path_weight in exposure.items():
        if name not in ENTANGLERS:
            qubit_damping[indices[0]] += path_weight * np.array(
                [compute_path_damping(name, (qubit,)) for qubit in range(device_qubit_count)]
            )
            continue
        pair_damping[indices] = np.full((device_qubit_count, device_qubit_count), np.inf)
        for pair in (pair for pair, gate in device.couplers.items() if gate == name):
            pair_damping[indices][pair] = path_weight * compute_path_damping(name, pair)
    return qubit_damping, pair_damping


def _find_candidate_layouts(
    device: Device, qubit_damping: np.ndarray, pair_damping: Mapping[QubitLayout, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return candidate layouts and their damping, in ascending order of damping.

    A separate beam search starts from every working qubit, so that the candidates cover the whole device.
    """
    coupled = _build_adjacency_matrix(device)
    working = np.isin(range(len(coupled)), list(device.working_qubits))
    order = [0]
    beam = np.flatnonzero(working)[:, None]
    damping = qubit_damping[0, working]
    while unassigned := [qubit for qubit in range(len(qubit_damping)) if qubit not in order]:
        qubit = max(unassigned, key=lambda q: sum((q, p) in pair_damping or (p, q) in pair_damping for p in order))
        # Even a qubit without interactions is put adjacent to the others, so that more replicas fit.
        is_available = coupled[beam].any(axis=1) & working
        np.put_along_axis(is_available, beam, False, axis=1)
        rows, added = np.nonzero(is_available)
        order.append(qubit)
        beam = np.column_stack([beam[rows], added])
        damping = damping[rows] + qubit_damping[qubit, added]
        for (a, b), damping_matrix in pair_damping.items():
            if qubit in (a, b) and a in order and b in order:
                damping += damping_matrix[beam[:, order.index(a)], beam[:, order.index(b)]]
        # Retain the best partial layouts of each starting qubit.
        ranked = np.lexsort([damping, beam[:, 0]])
        rank = np.arange(len(ranked)) - np.searchsorted(beam[ranked, 0], beam[ranked, 0])
        retained = ranked[(rank < _BEAM_WIDTH_PER_QUBIT) & np.isfinite(damping[ranked])]
        beam, damping = beam[retained], damping[retained]
    ranked = np.argsort(damping, kind="stable")
    # Of the layouts on the same set of qubits, retain only the best.
    _, first_indices = np.unique(np.sort(beam[ranked]), axis=0, return_index=True)
    ranked = ranked[np.sort(first_indices)]
    return beam[ranked][:, np.argsort(order)], damping[ranked]


def _build_adjacency_matrix(device: Device) -> np.ndarray:
    """Build the adjacency matrix of all couplers. Those out of service count too, since they cause crosstalk."""
    coupled = np.zeros((device.target.num_qubits,) * 2, dtype=bool)
    for a, b in (pair for gate in ENTANGLERS for pair in device.target.get(gate, ())):
        coupled[a, b] = coupled[b, a] = True
    return coupled


# A square lattice takes seconds, and a run requests the same layouts once for each of its engines.
@cached(
    LRUCache(32),
    key=lambda device, layouts, scores, max_count: (device, layouts.tobytes(), scores.tobytes(), max_count),
)
def _select_disjoint_layouts(
    device: Device, layouts: np.ndarray, scores: np.ndarray, max_count: int | None
) -> list[QubitLayout]:
    """Select at most `max_count` layouts with the maximum total score, such that no two share or adjoin a qubit."""
    if len(layouts) < 2:
        return [*map(tuple, layouts.tolist())]
    occupancy = np.zeros((device.target.num_qubits, len(layouts)), dtype=bool)
    np.put_along_axis(occupancy, layouts.T, True, axis=0)
    a, b = np.nonzero(np.triu(_build_adjacency_matrix(device)))
    constraints = [
        LinearConstraint(csr_array(occupancy[a] | occupancy[b], dtype=float), ub=1),
        LinearConstraint(np.ones(len(layouts)), ub=max_count or np.inf),
    ]
    best = milp(-scores, integrality=1, bounds=Bounds(0, 1), constraints=constraints, options=dict(_MILP_OPTIONS))
    selected = layouts[:1] if best.x is None else layouts[best.x > 0.5]
    return [*map(tuple, selected.tolist())]
