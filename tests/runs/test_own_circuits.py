import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm3, qpy
from qiskit.circuit.library import efficient_su2, real_amplitudes
from scipy.special import softmax

import qiskit_qcl as qcl
from tests.oracles import compute_qiskit_values
from tests.small import make_blob_dataset, select_applicable_settings

pytestmark = pytest.mark.usefixtures("blank_plots")

SHORT_TRAINING = {"steps": 2, "batch_size": 4, "fisher_samples": 4, "lambda_": 5, "curve_points": 0, "logit_scale": 10}


def write_circuit(circuit, path):
    if path.suffix == ".qpy":
        with path.open("wb") as file:
            qpy.dump(circuit, file)
    else:
        path.write_text(qasm3.dumps(circuit))
    return path


def build_tasks():
    return [make_blob_dataset(seed, shape=(2, 4), per_class=10) for seed in range(2)]


@pytest.mark.parametrize("suffix", [".qpy", ".qasm"])
@pytest.mark.parametrize("build", [efficient_su2, real_amplitudes])
def test_library_circuit_learns_with_ewc_and_run_needs_no_circuit_file(build, suffix, tmp_path):
    circuit = build(3, reps=4)
    circuit.measure_all()
    path, (first, second) = write_circuit(circuit, tmp_path / f"own{suffix}"), build_tasks()
    settings = SHORT_TRAINING | {"steps": 80, "learning_rate": 0.05, "observables": "Z0Z1,X2", "keep_samples": True}
    run = qcl.train_continual([first], model=path, out=tmp_path / "run", **settings)
    assert run.results()["test_accuracy"] == 1
    path.unlink()
    expected = softmax(
        10 * compute_qiskit_values(run.custom, run.tasks[0].encoder(first.test.x), run.parameters), axis=1
    )
    np.testing.assert_allclose(qcl.predict(tmp_path / "run", first.test.x).probabilities, expected, atol=1e-12)
    assert qcl.train_continual([second], start=tmp_path / "run", lambda_=1e12).accuracy_matrix[1, 0] == 1


@pytest.mark.parametrize(
    "engine",
    [{"noise": "depolarizing=0.01"}, {"device": "fake_manila"}, {"noise": "depolarizing=0.01", "backend": "aer"}],
    ids=str,
)
def test_training_is_independent_of_parameter_names(engine, tmp_path):
    trained_parameters = []
    for prefix in ("w", "ansatz", "theta", "angle"):
        path = write_circuit(real_amplitudes(3, reps=1, parameter_prefix=prefix), tmp_path / "own.qpy")
        trained_parameters.append(
            qcl.train_continual(build_tasks(), model=path, optimizer="nesterov", **SHORT_TRAINING | engine).parameters
        )
    np.testing.assert_allclose(trained_parameters[1:], [trained_parameters[0]] * 3, atol=1e-12)


@pytest.mark.parametrize(("prefix", "suffix"), [("w", ".qpy"), ("theta", ".qasm")])
def test_transpile_run_accepts_a_custom_circuit(prefix, suffix, tmp_path):
    path = write_circuit(efficient_su2(3, reps=1, parameter_prefix=prefix), tmp_path / f"own{suffix}")
    run = qcl.train(build_tasks()[0], model=path, **select_applicable_settings(SHORT_TRAINING))
    (report,) = qcl.transpile_run(run, ["fake_manila"], out=tmp_path, loader_cnots=2)
    assert (report["two_qubit_gates"], report["checks"]["expectations"]["status"]) == (2 + 2, "passed")


def test_circuits_differing_inside_a_composite_gate_are_different_runs(tmp_path):
    def train_with_entanglement(entanglement):
        circuit = QuantumCircuit(3)
        circuit.append(real_amplitudes(3, entanglement=entanglement).to_gate(), range(3))
        return qcl.train(
            build_tasks()[0],
            model=qcl.Ansatz(circuit, ["ZII"]),
            out=tmp_path,
            **select_applicable_settings(SHORT_TRAINING),
        )

    np.testing.assert_array_equal(
        train_with_entanglement("linear").parameters, train_with_entanglement("linear").parameters
    )
    with pytest.raises(qcl.QclError, match="already holds"):
        train_with_entanglement("circular")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layers": 2}, "only to the built-in circuits"),
        ({"image_size": 4}, "3 qubits, but the data needs 4"),
        ({"observables": "Z0"}, "file"),
    ],
)
def test_custom_circuit_incompatible_settings_are_rejected(settings, message):
    with pytest.raises(qcl.UsageError, match=message):
        qcl.train(build_tasks()[0], model=qcl.Ansatz(real_amplitudes(3), ["ZII"]), **settings)
