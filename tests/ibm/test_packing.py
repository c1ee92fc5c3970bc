"""Packed circuits on the loopback server, which has no information about the packing."""

import numpy as np
import pytest

import qiskit_qcl as qcl
from qiskit_qcl.runs.copies import compare_copies
from qiskit_qcl.simulators.primitives import ReplicaValues
from tests.ibm.commands import BUDGET, SMALL, invoke_cli, invoke_json
from tests.oracles import sample_ansatz_with_inputs

ON_FEZ = ("--backend", "ibm", "--device", "ibm_fez", *BUDGET)


def test_evaluate_wide_model_submits_one_swept_pub(server, data, tmp_path):
    options = SMALL | {"device": "ibm_fez", "circuits": 3, "copies": None, "steps": 60}
    qcl.train(data / "a.npz", out=tmp_path / "run", **options)
    results = invoke_json("evaluate", tmp_path / "run", *ON_FEZ, "--copies", 7, "--shots", 1000)
    (job,) = server.jobs
    assert (len(job.program.items), job.program.shots, results["copies"]) == (1, 500, 6)
    assert results["test_accuracy"] == results["predicted_accuracy"] == 1
    assert results["prediction_gap"] == pytest.approx(results["shot_error"], rel=0.4)
    assert results["far_off_copies"] == []
    assert (
        "copy 6 on qubits" in invoke_cli("evaluate", tmp_path / "run", *ON_FEZ, "--copies", 7, "--shots", 1000).output
    )


def test_plan_default_copies_fill_the_device(server, data, tmp_path):
    run = qcl.train(data / "a.npz", out=tmp_path, steps=0, **SMALL | {"copies": None}).folder
    packed, single_copy = (
        invoke_json("evaluate", run, *ON_FEZ[:4], "--dry-run", *extra_arguments)
        for extra_arguments in ((), ("--copies", 1))
    )
    assert single_copy["executions"] == 8 * 1024 > 40 * packed["executions"]
    adaptive = invoke_json("evaluate", run, *ON_FEZ[:4], "--dry-run", "--copies", 1, "--shots", "adaptive:100")
    assert (adaptive["jobs"], adaptive["executions"]) == (3, 800)
    assert not server.jobs


def test_jacobian_distributes_shifts_over_copies(server, tmp_path):
    ansatz, state = qcl.hardware_efficient(2, 1), [[0.6, 0, 0, 0.8]]
    theta, options = np.linspace(0, 3, ansatz.num_parameters), {"loader": "exact", "seed": 0}
    engine = qcl.make_engine(ansatz, "ibm", "ibm_manila", shots=4000, max_qpu_seconds=99, ledger=tmp_path, **options)
    expected = qcl.make_engine(ansatz, device="fake_manila", **options).jacobian(state, theta)
    np.testing.assert_allclose(engine.jacobian(state, theta), expected, atol=0.06)
    assert [job.program.shots for job in server.jobs] == [2000, 4000]


def test_compare_copies_outlier_is_reported():
    rng = np.random.default_rng(0)
    values, variances = rng.normal(0, 0.3, (50, 2)), np.full((50, 2), 0.01)
    expected = [ReplicaValues((qubit,), values, 0 * variances) for qubit in range(4)]
    measured = [
        ReplicaValues((qubit,), signal_fraction * values + rng.normal(0, 0.1, values.shape), variances)
        for qubit, signal_fraction in enumerate([1, 1, 0.3, 1])
    ]
    report = compare_copies(measured, expected)
    assert report["far_off_copies"] == [3]
    assert report["by_copy"][2]["slope"] == pytest.approx(0.3, abs=0.1)


@pytest.mark.parametrize("reuploading", [False, True])
def test_circuit_with_inputs_is_packed_into_one_job_per_batch(server, tmp_path, reuploading):
    rng = np.random.default_rng(0)
    random_model = sample_ansatz_with_inputs(rng, 2, reuploading, 8, names=("rx", "ry", "cz"))
    ansatz = qcl.Ansatz(random_model.circuit, "ZZ", random_model.inputs)
    arguments = rng.normal(size=(3, len(ansatz.inputs))), rng.normal(size=ansatz.num_parameters)
    engine = qcl.make_engine(ansatz, "ibm", "ibm_manila", shots=4000, seed=0, max_qpu_seconds=999, ledger=tmp_path)
    simulated = qcl.make_engine(ansatz, device="fake_manila")
    np.testing.assert_allclose(engine.expectations(*arguments), simulated.expectations(*arguments), atol=0.06)
    assert (len(server.jobs), engine.copies) == (1, 2)
    np.testing.assert_allclose(engine.jacobian(*arguments), simulated.jacobian(*arguments), atol=0.15)
    np.testing.assert_allclose(engine.input_jacobian(*arguments), simulated.input_jacobian(*arguments), atol=0.15)
    assert len(server.jobs) == 5


def test_angle_encoding_training_matches_its_plan_and_is_reused(server, data, tmp_path):
    arguments = ["train", "--data", data / "a.npz", "--encoding", "angle", "--layers", 1, "--backend", "ibm"]
    arguments += ["--device", "ibm_manila", "--max-qpu-seconds", 60, "--steps", 2, "--shots", 50, "--batch-size", 4]
    plan = invoke_json(*arguments, "--out", tmp_path, "--dry-run")
    first, second = invoke_json(*arguments, "--out", tmp_path), invoke_json(*arguments, "--out", tmp_path)
    assert first["job_ids"] == second["job_ids"]
    assert (first["executions"], len(server.jobs)) == (plan["executions"], plan["jobs"])
