"""Live devices: listing, calibration refresh, and changes during a run."""

import json

import numpy as np
import pytest

import qiskit_qcl as qcl
from qiskit_qcl.hardware.devices import load_device
from qiskit_qcl.hardware.packing import count_chain_replicas
from qiskit_qcl.providers.ibm.catalogue import least_busy, refresh_device
from tests.ibm import server as loopback
from tests.ibm.commands import BUDGET, ON_IBM, SMALL, invoke_cli, invoke_json
from tests.ibm.small import STATES, THETA, make_exact_engine, make_ibm_engine


def make_readout_edit(zero_to_one, one_to_zero):
    """Return a function that edits a calibration to have a later date and these readout errors on every qubit."""

    def update_properties(properties):
        properties["last_update_date"] = "2027-01-01T12:00:00+00:00"
        values = {
            "prob_meas1_prep0": zero_to_one,
            "prob_meas0_prep1": one_to_zero,
            "readout_error": (zero_to_one + one_to_zero) / 2,
        }
        for entry in (entry for qubit in properties["qubits"] for entry in qubit):
            entry["value"] = values.get(entry["name"], entry["value"])

    return update_properties


def make_faulty_qubit_edit(qubit):
    def update_properties(properties):
        properties["qubits"][qubit].append(
            {"date": "2027-01-01T00:00:00Z", "name": "operational", "unit": "", "value": 0}
        )

    return update_properties


def make_dead_coupler_edit(pair):
    def update_properties(properties):
        for gate in (gate for gate in properties["gates"] if set(gate["qubits"]) == set(pair)):
            next(entry for entry in gate["parameters"] if entry["name"] == "gate_error")["value"] = 1

    return update_properties


def get_active_qubits(job):
    circuit = job.program.items[0].circuit
    return {
        circuit.find_bit(q).index for gate in circuit.data if gate.name not in ("delay", "barrier") for q in gate.qubits
    }


def test_devices_lists_queue_status_and_copies(server, run):
    server.instances = {"lab": ("paygo", ["ibm_fez", "ibm_manila"]), "mine": ("free", ["ibm_manila"])}
    server.queues, server.statuses = {"ibm_fez": 12}, {"ibm_manila": "maintenance"}
    manila, fez = invoke_json("devices", "--run", run)["devices"]
    assert manila == {
        "name": "ibm_manila", "instance": "mine", "status": "maintenance", "queue": 0, "qubits": 5, "model_qubits": 2,
        "copies": count_chain_replicas(load_device("fake_manila"), 2), "calibrated_on": "2024-05-27", "stored": None,
    }  # fmt: skip
    assert (fez["instance"], fez["status"], fez["queue"], fez["calibrated_on"]) == ("lab", "active", 12, "2025-02-26")
    assert 20 < fez["copies"] <= 78 and manila["copies"] in (1, 2)
    assert "maintenance" in invoke_cli("devices", "--instance", "mine").stdout
    assert "available: ibm_fez, ibm_manila" in invoke_cli("devices", "refresh", "ibm_torino", status=2).stderr
    for arguments in (["refresh"], ["ibm_fez"], ["refresh", "ibm_fez", "--qubits", 3]):
        invoke_cli("devices", *arguments, status=2)


def test_simulation_after_refresh_uses_the_new_calibration(server):
    """With error rates u (0 to 1) and d (1 to 0), Z is read as (1 - u - d) Z + d - u."""
    values = []
    for error_rates in ((0, 0), (0.05, 0.25)):
        server.edit_properties = make_readout_edit(*error_rates)
        refresh_device("ibm_manila")
        values.append(make_exact_engine().expectations(STATES, THETA))
    np.testing.assert_allclose(values[1], 0.7 * values[0] + 0.2, atol=1e-12)


def test_train_after_refresh_is_a_new_run_and_each_keeps_its_calibration(server, data, tmp_path, blank_plots):
    def train_run(name):
        return qcl.train(data / "a.npz", out=tmp_path / name, steps=60, **SMALL | {"readout": "linear"})

    def compute_test_loss(run, **engine):
        test = run.tasks[0].test
        return -np.log(qcl.predict(run, test.x, **engine).probabilities[range(len(test)), test.y]).mean()

    old = train_run("old")
    before = compute_test_loss(old)
    server.edit_properties = make_readout_edit(0.02, 0.5)
    (stored,) = invoke_json("devices", "refresh", "ibm_manila")["devices"]
    server.requests.clear()
    with pytest.raises(qcl.QclError, match="--overwrite"):
        train_run("old")
    new = train_run("new")
    assert (old.results()["calibrated_on"], new.results()["calibrated_on"]) == ("2024-05-27", "2027-01-01")
    assert new.settings.calibration == stored["stored"] and compute_test_loss(qcl.load_run(tmp_path / "old")) == before
    assert compute_test_loss(new) < compute_test_loss(old, device="ibm_manila") / 2
    assert "device ibm_manila (calibrated on 2027-01-01)" in invoke_cli("evaluate", tmp_path / "new").stdout
    assert invoke_json("transpile", tmp_path / "old", "--out", tmp_path / "report")["calibrated_on"] == "2027-01-01"
    assert not server.requests

    stored_loss = compute_test_loss(new)
    server.edit_properties = make_readout_edit(0.1, 0.1)
    refresh_device("ibm_manila")
    assert (
        compute_test_loss(qcl.load_run(tmp_path / "new")) == stored_loss != compute_test_loss(new, device="ibm_manila")
    )
    with pytest.raises(qcl.UsageError, match="without --calibration"):
        compute_test_loss(new, calibration="../elsewhere")


def test_device_without_snapshot_is_simulated_after_refresh(server, monkeypatch):
    monkeypatch.setitem(loopback.DEVICES, "ibm_newtown", loopback.DEVICES["ibm_manila"])
    server.instances["mine"] = ("free", ["ibm_newtown"])
    with pytest.raises(qcl.UsageError, match="qcl devices refresh ibm_newtown"):
        make_exact_engine(device="ibm_newtown")
    refresh_device("ibm_newtown")
    refreshed, snapshot = (
        make_exact_engine(device=name).expectations(STATES, THETA) for name in ("ibm_newtown", "fake_manila")
    )
    np.testing.assert_allclose(refreshed, snapshot, atol=1e-12)


def test_least_busy_selects_an_active_free_device_with_enough_qubits(server):
    server.queues = {"ibm_fez": 9, "ibm_manila": 2}
    assert (least_busy(2), least_busy(8)) == ("ibm_manila", "ibm_fez")
    server.statuses = {"ibm_manila": "maintenance"}
    assert least_busy(2) == "ibm_fez"
    server.instances = {"mine": ("free", ["ibm_manila"]), "lab": ("paygo", ["ibm_fez"])}
    with pytest.raises(qcl.UsageError, match=r"no active device.*ibm_manila \(maintenance\)"):
        least_busy(2)


@pytest.mark.parametrize("command", ["evaluate", "train"])
def test_least_busy_rerun_keeps_the_selected_device(server, run, tmp_path, command, blank_plots):
    arguments = [run] if command == "evaluate" else ["--from", run, "--steps", 0, "--out", tmp_path / "tuned"]
    arguments = (command, *arguments, "--backend", "ibm", "--device", "least-busy", *BUDGET, "--no-wait")
    server.queues, server.next_job_statuses = {"ibm_fez": 9}, ["Queued"]
    assert invoke_json(*arguments)["pending"] == ["job0"]
    server.queues = {"ibm_manila": 9}
    server.complete_jobs()
    results = invoke_json(*arguments)
    assert (results["device"], results["calibrated_on"], len(server.jobs)) == ("ibm_manila", "2024-05-27", 1)
    assert "goes with --backend ibm" in invoke_cli("evaluate", run, "--device", "least-busy", status=2).stderr


@pytest.mark.parametrize("qubit", range(5))
def test_faulty_qubit_is_avoided_live_and_after_refresh(server, tmp_path, qubit):
    server.edit_properties = make_faulty_qubit_edit(qubit)
    measured = make_ibm_engine(tmp_path, shots=4096).expectations(STATES, THETA)
    assert qubit not in get_active_qubits(server.jobs[0])
    assert qubit not in refresh_device("ibm_manila").working_qubits
    np.testing.assert_allclose(measured, make_exact_engine().expectations(STATES, THETA), atol=4 / np.sqrt(4096))


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("part", ["coupler", "qubit"])
def test_single_copy_qubit_or_coupler_fails_moves_to_a_reserve_layout(server, tmp_path, part, resumed):
    engine = make_ibm_engine(tmp_path)
    engine.expectations(STATES, THETA)
    active_qubits = get_active_qubits(server.jobs[0])
    server.edit_properties = (
        make_dead_coupler_edit(active_qubits) if part == "coupler" else make_faulty_qubit_edit(min(active_qubits))
    )
    measured = (make_ibm_engine(tmp_path) if resumed else engine).expectations(STATES, THETA + 1)
    assert len(server.jobs) == 2
    assert (
        not active_qubits <= get_active_qubits(server.jobs[1])
        if part == "coupler"
        else min(active_qubits) not in get_active_qubits(server.jobs[1])
    )
    np.testing.assert_allclose(measured, make_exact_engine().expectations(STATES, THETA + 1), atol=4.5 / np.sqrt(1024))


@pytest.mark.parametrize("twirling", [False, True])
def test_readout_mitigation_uses_the_calibration_at_execution_time(server, tmp_path, twirling):
    options = {"shots": 2**16, "mitigate_readout": True, "twirling": twirling}
    server.next_job_statuses = ["Queued"]
    with pytest.raises(qcl.JobsPending):
        make_ibm_engine(tmp_path, wait=False, **options).expectations(STATES, THETA)
    server.edit_properties = make_readout_edit(0.05, 0.25)
    server.complete_jobs()
    server.edit_properties = make_readout_edit(0.3, 0.01)
    measured = make_ibm_engine(tmp_path, **options).expectations(STATES, THETA)
    # Each sample's 32 random twirls flip only about half of its measurements, which leaves an error of 0.05.
    # Under another calibration, values are off by over 0.2.
    ideal = make_exact_engine(device=None).expectations(STATES, THETA)
    np.testing.assert_allclose(measured, ideal, atol=0.15 if twirling else 0.03)


def test_dynamical_decoupling_adds_no_qubits(server, tmp_path):
    make_ibm_engine(tmp_path).expectations(STATES, THETA)
    make_ibm_engine(tmp_path, dynamical_decoupling=True).expectations(STATES, THETA)
    assert get_active_qubits(server.jobs[0]) == get_active_qubits(server.jobs[1])


def test_device_in_maintenance_is_reported_before_submission(server, run, tmp_path, caplog):
    server.statuses = {"ibm_manila": "maintenance"}
    stderr = invoke_cli("evaluate", run, *ON_IBM, answer="n\n", status=2).stderr
    assert stderr.index("the status of ibm_manila is maintenance") < stderr.index("Submit")
    make_ibm_engine(tmp_path).expectations(STATES, THETA)
    assert "is maintenance" in caplog.text


def test_sweep_after_a_refresh_computes_its_cells_again(server, data, tmp_path):
    config = {"data": str(data / "a.npz"), "steps": 5, **SMALL, "grid": {"seed": [0]}}

    def run_sweep(directory_name):
        qcl.sweep(config, out=tmp_path / directory_name, workers=1)
        return [json.loads(path.read_text())["result"] for path in (tmp_path / directory_name).glob("cells/*.json")]

    (before,) = run_sweep("first")
    server.edit_properties = make_readout_edit(0.4, 0.4)
    refresh_device("ibm_manila")
    (expected,) = run_sweep("second")
    assert expected["calibrated_on"] != before["calibrated_on"]
    assert expected in run_sweep("first")


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_one_of_two_copies_fails_work_continues_within_its_plan(server, run, tmp_path, blank_plots, command):
    arguments = ("--from", run, "--out", tmp_path / "tuned", "--batch-size", 2) if command == "train" else (run,)
    arguments = (command, *arguments, *ON_IBM, "--copies", 2, "--shots", 256, "--max-qpu-seconds", 20)
    plan = invoke_json(*arguments, "--dry-run")
    # The layouts are chosen, and the first job fails as its qubit does.
    server.next_job_statuses = ["Completed", "Failed"] if command == "train" else ["Failed"]
    invoke_cli(*arguments, status=1)
    failed_job_count, server.edit_properties = len(server.jobs), make_faulty_qubit_edit(0)
    assert 0 in get_active_qubits(server.jobs[-1])
    results = invoke_json(*arguments)
    new_jobs = server.jobs[failed_job_count:]
    assert new_jobs and not any(0 in get_active_qubits(job) for job in new_jobs)
    assert sum(job.executions for job in server.jobs if job.status == "Completed") <= plan["executions"]
    assert [sorted(layout) for layout in results["dropped_copies"]] == [[0, 1]]
    assert results["test_accuracy"] == qcl.evaluate(run)["test_accuracy"] == 1
    # A replay finds the jobs from before and after the failure, although the qubit is in service again.
    server.edit_properties = loopback.use_original_calibration
    assert invoke_json(*arguments) == results


def test_all_layouts_fail_run_continues_once_they_are_in_service(server, tmp_path):
    engine = make_ibm_engine(tmp_path, copies=2)
    engine.expectations(STATES, THETA)

    def fail_both_layouts(properties):
        make_faulty_qubit_edit(1)(properties)
        make_faulty_qubit_edit(3)(properties)

    server.edit_properties = fail_both_layouts
    with pytest.raises(qcl.QclError, match="is out of service; nothing more was sent"):
        engine.expectations(STATES, THETA + 1)
    server.edit_properties = loopback.use_original_calibration
    engine.expectations(STATES, THETA + 1)
    assert get_active_qubits(server.jobs[1]) == get_active_qubits(server.jobs[0])
