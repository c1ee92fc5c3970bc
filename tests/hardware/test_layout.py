from itertools import pairwise

import pytest
import rustworkx as rx
from qiskit import QuantumCircuit
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap, InstructionProperties, QubitProperties

from qiskit_qcl.errors import UsageError
from qiskit_qcl.hardware.devices import Device, load_device
from qiskit_qcl.hardware.layout import choose_layout


def build_cz_circuit(size, pairs):
    circuit = QuantumCircuit(size)
    for pair in pairs:
        circuit.cz(*pair)
    return circuit


def build_uniform_backend(coupling):
    backend = GenericBackendV2(coupling.size(), ["rz", "sx", "x", "cz"], coupling_map=coupling, seed=0)
    for name in ("cz", "sx", "measure"):
        for qubits in backend.target[name]:
            backend.target.update_instruction_properties(name, qubits, InstructionProperties(1e-7, 0.01))
    backend.target.qubit_properties = [QubitProperties(1e-3, 1e-3)] * coupling.size()
    return backend


def set_error(backend, name, qubits, error):
    for order in (qubits, qubits[::-1]):
        backend.target.update_instruction_properties(name, order, InstructionProperties(1e-7, error))


def test_choose_layout_chain_has_minimum_error():
    backend = build_uniform_backend(CouplingMap.from_grid(4, 4))
    for a, b in backend.target["cz"]:
        set_error(backend, "cz", (a, b), 0.001 * (1 + (a * b + 3 * (a + b)) % 17))

    def sum_errors(chain):
        return sum(backend.target["cz"][pair].error for pair in pairwise(chain))

    chains = rx.all_pairs_all_simple_paths(rx.generators.grid_graph(4, 4), min_depth=6, cutoff=6)
    min_error = min(sum_errors(chain) for ends in chains.values() for paths in ends.values() for chain in paths)
    routed = choose_layout(build_cz_circuit(6, pairwise(range(6))), [], Device.from_backend(backend))
    assert sum_errors(routed.physical) == pytest.approx(min_error)


def test_choose_layout_measured_qubit_gets_best_readout():
    backend = build_uniform_backend(CouplingMap.from_line(7))
    set_error(backend, "measure", (5,), 0.001)
    assert choose_layout(build_cz_circuit(3, [(0, 1), (1, 2)]), [1], Device.from_backend(backend)).physical[1] == 5


def test_choose_layout_short_coherence_qubits_are_avoided():
    backend = build_uniform_backend(CouplingMap.from_line(6))
    backend.target.qubit_properties = [QubitProperties(t, t) for t in (1e-6, 1e-6, 1e-3, 1e-3, 1e-3, 1e-6)]
    routed = choose_layout(build_cz_circuit(3, [(0, 1), (1, 2)] * 3), [0], Device.from_backend(backend))
    assert sorted(routed.physical) == [2, 3, 4]


def test_choose_layout_failed_coupler_splits_device():
    backend = build_uniform_backend(CouplingMap.from_line(7))
    set_error(backend, "cz", (2, 3), 1.0)
    device = Device.from_backend(backend)
    assert sorted(choose_layout(build_cz_circuit(4, [(0, 1), (1, 2), (2, 3), (3, 0)]), [0], device).physical) == [
        3,
        4,
        5,
        6,
    ]
    with pytest.raises(UsageError, match=r"needs 5 connected qubits; .* has 4"):
        choose_layout(build_cz_circuit(5, pairwise(range(5))), [0], device)


@pytest.mark.parametrize(("name", "size"), [("fake_fez", 12), ("fake_sherbrooke", 12), ("fake_nighthawk", 10)])
def test_choose_layout_embeddable_ring_needs_no_swap(name, size):
    device, pairs = load_device(name), [(qubit, (qubit + 1) % size) for qubit in range(size)]
    routed = choose_layout(build_cz_circuit(size, pairs), [0], device)
    assert routed.circuit.count_ops() == {"cz": size}
    working = set(map(frozenset, device.couplers))
    assert all({routed.physical[a], routed.physical[b]} in working for a, b in pairs)


def test_choose_layout_swap_after_cz_adds_one_gate():
    device = Device.from_backend(build_uniform_backend(CouplingMap.from_line(3)))
    assert choose_layout(build_cz_circuit(3, [(0, 1), (1, 2), (0, 2)]), [0], device).circuit.count_ops()["cz"] == 4
