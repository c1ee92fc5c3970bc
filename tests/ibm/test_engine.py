import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp

from qiskit_qcl import hardware_efficient
from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.engines.engine import make_engine
from qiskit_qcl.errors import JobsPending, OverBudget, UsageError
from qiskit_qcl.providers.ibm import limits as ibm_limits
from qiskit_qcl.providers.ibm.samplers import MostlyNoise
from qiskit_qcl.providers.ledger import Ledger
from tests.ibm.small import STATES, THETA, make_exact_engine, make_ibm_engine

SHOTS = 16384
SIGMA = 1 / np.sqrt(SHOTS)


def test_expectations_match_exact_within_reported_variances(server, tmp_path):
    observables = ("IZ", "ZI", "XY")
    (measured,) = make_ibm_engine(tmp_path, observables, shots=SHOTS).evaluations(STATES, THETA)
    expected = make_exact_engine(observables).expectations(STATES, THETA)
    np.testing.assert_allclose(measured.variances, (1 - expected**2) / SHOTS, rtol=0.1)
    assert np.all(np.abs(measured.values - expected) < 4 * np.sqrt(measured.variances))
    assert [len(job.program.items) for job in server.jobs] == [1, 1]


def test_jacobian_shared_and_scaled_parameters_matches_exact(server, tmp_path):
    states = STATES[2:] * [1, 1j, 1, 1]
    measured = make_ibm_engine(tmp_path, shots=4096).jacobian(states, THETA)
    np.testing.assert_allclose(measured, make_exact_engine().jacobian(states, THETA), atol=4 * np.sqrt(2 / 4096))


def test_jacobian_single_rotation_matches_analytic_value(server, tmp_path):
    server.biased_readout = True
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("a"), 0)
    engine = make_engine(
        Ansatz(circuit, [SparsePauliOp("Z")]), "ibm", "ibm_manila", shots=SHOTS, mitigate_readout=True,
        max_qpu_seconds=60, ledger=tmp_path,
    )  # fmt: skip
    assert engine.jacobian([[1, 0]], [np.pi / 3]).item() == pytest.approx(-0.866025, abs=4 * SIGMA)


@pytest.mark.parametrize(
    "options", [{"twirling": True}, {"dynamical_decoupling": True}, {"zne": True}], ids=lambda o: next(iter(o))
)
def test_expectations_with_mitigation_are_close_to_ideal(server, tmp_path, options):
    server.biased_readout = True
    measured = make_ibm_engine(tmp_path, shots=4 * SHOTS, mitigate_readout=True, **options).expectations(STATES, THETA)
    ideal = make_exact_engine(device=None).expectations(STATES, THETA)
    assert np.abs(make_exact_engine().expectations(STATES, THETA) - ideal).max() > 0.03
    np.testing.assert_allclose(measured, ideal, atol=0.02)
    submitted_options = server.jobs[0].program.passthrough_data["post_processor"]["options"]
    assert submitted_options["twirling"]["enable_gates"] == ("twirling" in options)
    assert submitted_options["dynamical_decoupling"]["enable"] == ("dynamical_decoupling" in options)
    assert len(server.jobs) == 1 + ("zne" in options)


@pytest.mark.parametrize(("options", "rows"), [({"gradient": "spsa"}, 2), ({"shift_parameters": 1}, 4)])
def test_gradient_spsa_or_parameter_subset_submits_few_circuits(server, tmp_path, options, rows):
    make_ibm_engine(tmp_path, shots=10, **options).gradient(STATES, THETA, np.ones((4, 2)))
    assert 0 < server.jobs[1].executions <= len(STATES) * rows * 10


def test_oversized_request_is_split_and_reassembled_in_order(server, tmp_path, monkeypatch):
    monkeypatch.setattr(ibm_limits, "MAX_EXECUTIONS", 5 * 2048)
    measured = make_ibm_engine(tmp_path, shots=2048).jacobian(STATES[:2], THETA)
    assert [job.executions // 2048 for job in server.jobs] == [2, 5, 3, 5, 3]
    np.testing.assert_allclose(measured, make_exact_engine().jacobian(STATES[:2], THETA), atol=4 * np.sqrt(2 / 2048))


def test_replay_is_offline_and_repeated_call_submits_a_new_job(server, tmp_path):
    engine = make_ibm_engine(tmp_path)
    first, second = engine.expectations(STATES, THETA), engine.expectations(STATES, THETA)
    assert len(server.jobs) == 2 and not np.array_equal(first, second)
    server.requests.clear()
    replay = make_ibm_engine(tmp_path)
    np.testing.assert_array_equal(replay.expectations(STATES, THETA), first)
    np.testing.assert_array_equal(replay.expectations(STATES, THETA), second)
    assert not server.requests


@pytest.mark.parametrize("change", [{"shots": 7}, {"observables": ["ZX"]}, {"dynamical_decoupling": True}])
def test_changed_request_does_not_reuse_a_stored_result(server, tmp_path, change):
    make_ibm_engine(tmp_path).expectations(STATES, THETA)
    make_ibm_engine(tmp_path, **change).expectations(STATES, THETA)
    assert len(server.jobs) == 2


def test_polling_without_wait_submits_each_job_once(server, tmp_path):
    server.next_job_statuses = ["Queued"] * 2
    engine = make_ibm_engine(tmp_path / "polled", wait=False, gradient="spsa")
    for job_count in (1, 2):
        for _ in range(2):
            with pytest.raises(JobsPending, match=f"job{job_count - 1}"):
                engine.gradient(STATES, THETA, np.ones((4, 2)))
        assert len(server.jobs) == job_count
        server.complete_jobs()
    polled = engine.gradient(STATES, THETA, np.ones((4, 2)))
    replayed = make_ibm_engine(tmp_path / "polled", gradient="spsa").gradient(STATES, THETA, np.ones((4, 2)))
    np.testing.assert_array_equal(polled, replayed)
    assert len(server.jobs) == 2


def test_resumed_engine_keeps_its_calibration_and_circuits(server, tmp_path):
    first = make_ibm_engine(tmp_path / "old", mitigate_readout=True).expectations(STATES, THETA)
    used_qubits = {qubit for gate in server.jobs[0].program.items[0].circuit.data for qubit in gate.qubits}
    qubit_indices = {server.jobs[0].program.items[0].circuit.find_bit(qubit).index for qubit in used_qubits}

    def set_high_readout_error(properties):
        for entry in (entry for qubit in qubit_indices for entry in properties["qubits"][qubit]):
            if entry["name"].startswith(("readout_error", "prob_meas")):
                entry["value"] = 0.4

    server.edit_properties = set_high_readout_error
    resumed = make_ibm_engine(tmp_path / "old", mitigate_readout=True)
    np.testing.assert_array_equal(resumed.expectations(STATES, THETA), first)
    resumed.expectations(STATES, THETA + 1)
    make_ibm_engine(tmp_path / "new").expectations(STATES, THETA)
    old, repeated, new = (job.program.items[0].circuit for job in server.jobs)
    assert str(repeated.draw()) == str(old.draw()) != str(new.draw())
    assert Ledger(tmp_path / "old").entries[0].resource_units == 6


def test_deep_circuit_warns_before_submission(server, tmp_path):
    engine = make_engine(
        hardware_efficient(5, 40, topology="line"), "ibm", "ibm_manila", loader="exact", max_qpu_seconds=0,
        ledger=tmp_path,
    )  # fmt: skip
    with pytest.warns(MostlyNoise, match="ibm_manila"), pytest.raises(OverBudget):
        engine.expectations(np.eye(32)[:1], np.ones(engine.ansatz.num_parameters))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_qpu_seconds": None}, "needs a budget"),
        ({"ledger": None}, "folder for its ledger"),
        ({"device": "fake_manila"}, "is a snapshot"),
        ({"device": "../elsewhere"}, "not a device's name"),
        ({"mode": "session", "wait": False}, "needs waiting"),
    ],
)
def test_make_engine_invalid_options_are_rejected_without_requests(server, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        make_ibm_engine(**{"ledger": tmp_path} | options)
    assert not server.requests


def test_shots_above_the_job_limit_are_rejected(server, tmp_path):
    with pytest.raises(UsageError, match="more than a job may hold"):
        make_ibm_engine(tmp_path, shots=10_000_001).expectations(STATES, THETA)


def test_split_respects_execution_and_duration_limits():
    chunks = ibm_limits.split_request(parameters=1, samples=2, rows=3600, shots=4096, seconds_per_row=1.4)
    assert [(s.start, s.stop, r.start, r.stop) for s, r in chunks] == [
        (0, 1, 0, 2441), (0, 1, 2441, 3600), (1, 2, 0, 2441), (1, 2, 2441, 3600),
    ]  # fmt: skip
    slow_chunks = ibm_limits.split_request(parameters=1, samples=1, rows=3600, shots=1024, seconds_per_row=4.2)
    assert max(rows.stop - rows.start for _, rows in slow_chunks) * 4.2 < 3 * 3600
