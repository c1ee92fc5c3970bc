from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from qiskit import QuantumCircuit, qasm3, qpy
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_aer import AerSimulator

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.encoding.loaders import make_loader
from qiskit_qcl.errors import DataError, QclError, UsageError
from qiskit_qcl.hardware.devices import load_device
from qiskit_qcl.hardware.transpilation import transpile_experiment
from qiskit_qcl.output_files import MANIFEST_NAME
from qiskit_qcl.storage import read_json, write_json
from qiskit_qcl.studies import transpile_report
from qiskit_qcl.studies.transpile import checks as transpile_checks
from tests.oracles import sample_states
from tests.small import BUILDERS

STATES = sample_states(np.random.default_rng(0), 3, 4, complex_states=False)


def generate_theta(ansatz):
    return np.random.default_rng(1).uniform(-3, 3, ansatz.num_parameters)


def write_report(out, ansatz=None, loader=None, device="fake_fez", name="model", **options):
    ansatz, loader = ansatz or BUILDERS["hea"](4, 3), loader or make_loader("exact", 4)
    return transpile_report.transpile_report(
        name, ansatz, loader, STATES, generate_theta(ansatz), load_device(device), out, **options
    )


@pytest.mark.parametrize("device", ["fake_sherbrooke", "fake_fez", "fake_nighthawk"])
def test_transpile_report_line_model_has_expected_metrics_and_files(tmp_path, device):
    loader = make_loader("shallow", 4, cnots=6)
    result = write_report(tmp_path, BUILDERS["reqnn-xx"](4, 2, 3, topology="line"), loader, device, exports=False)
    [circuit] = result["circuits"]
    assert circuit["two_qubit_gates"] == {"loader": 6, "ansatz": 12, "routing": 0, "total": 18}
    assert circuit["two_qubit_depth"] == {"loader": 4, "ansatz": 8, "routing": 0, "total": 12}
    assert (result["device"], result["loader"], result["two_qubit_gates"]) == (device, "shallow", 18)
    assert result["loader_infidelity"] == pytest.approx(loader.infidelity(STATES).mean())
    assert result["checks"]["expectations"]["largest_difference"] < 1e-10

    seconds, shot = result["qpu_seconds"][0], load_device(device).reset_seconds + 250e-6 + result["duration_seconds"]
    copies = result["copies"]
    assert copies > 5 and result["qubits_used"] == copies * result["qubits"]
    assert seconds["prediction"] == pytest.approx(2 + 1024 // copies * shot)
    assert seconds["shift_gradient"] == pytest.approx(2 + 1024 * (1 + 2 * 20) // copies * shot)
    assert result["qpu_seconds"][1]["shots"] == result["shots_needed"]

    stem = f"model-{device}"
    assert {path.name for path in tmp_path.glob("[!.]*")} == {f"{stem}.{kind}" for kind in ("json", "md", "png")}
    assert read_json(tmp_path / result["files"]["json"]) == result
    page = (tmp_path / result["files"]["markdown"]).read_text(encoding="utf-8")
    assert page.startswith(f"# model on {device}\n\n**Worth running")
    assert "| Two-qubit gates | 6 | 12 | 0 | 18 |" in page
    assert Image.open(tmp_path / result["files"]["picture"]).size == (900, 440)


@pytest.mark.parametrize("device", ["fake_sherbrooke", "fake_fez"])
def test_transpile_report_routed_two_basis_exports_run_on_aer(tmp_path, device):
    ansatz = Ansatz(BUILDERS["hea"](4, 2).circuit, [SparsePauliOp("IIIZ"), SparsePauliOp("IIIY")])
    loader = make_loader("exact", 4)
    result = write_report(tmp_path, ansatz, loader, device, keep_samples=True)
    assert all(circuit["two_qubit_gates"]["routing"] > 0 for circuit in result["circuits"])
    files = {kind: tmp_path / name for kind, name in result["files"].items()}
    assert "## Circuit for measurement basis 2" in files["markdown"].read_text(encoding="utf-8")

    with files["qpy"].open("rb") as file:
        from_qpy = [circuit.assign_parameters(loader.angles(STATES)[0]) for circuit in qpy.load(file)]
    from_qasm = [qasm3.load(files[kind]).decompose("ecr") for kind in ("qasm", "qasm_2")]
    final = Statevector(STATES[0]).evolve(ansatz.circuit.assign_parameters(generate_theta(ansatz)))
    for circuit, observable in zip(from_qpy + from_qasm, 2 * ansatz.observables, strict=True):
        counts = AerSimulator(seed_simulator=0).run(circuit, shots=20_000).result().get_counts()
        assert 1 - counts["1"] / 10_000 == pytest.approx(final.expectation_value(observable).real, abs=0.03)


@pytest.mark.parametrize(("gate", "message"), [("x", "expectations differ"), ("h", "instruction set")])
def test_transpile_report_failed_check_raises_and_writes_nothing(tmp_path, monkeypatch, gate, message):
    def transpile_with_extra_gate(logical, device):
        experiment = transpile_experiment(logical, device)
        circuit = experiment.circuit.copy_empty_like()
        getattr(circuit, gate)(experiment.circuit.metadata["initial_layout"][0])
        return replace(experiment, circuit=circuit.compose(experiment.circuit))

    monkeypatch.setattr(transpile_report, "transpile_experiment", transpile_with_extra_gate)
    with pytest.raises(QclError, match=message):
        write_report(tmp_path)
    assert not list(tmp_path.iterdir())


def test_transpile_report_too_many_qubits_skips_simulation(tmp_path, monkeypatch):
    monkeypatch.setattr(transpile_checks, "MAX_WIDTH", 3)
    result = write_report(tmp_path, exports=False)
    assert result["checks"]["expectations"]["status"] == "skipped"
    assert "**not checked**" in (tmp_path / result["files"]["markdown"]).read_text(encoding="utf-8")


def test_transpile_report_special_characters_in_name_are_escaped(tmp_path):
    result = write_report(tmp_path / "out", name="../my <b>run|_1_", exports=False)
    assert result["files"]["markdown"] == "my-b-run-_1_-fake_fez.md"
    page = (tmp_path / "out" / result["files"]["markdown"]).read_text(encoding="utf-8")
    assert page.startswith(r"# ../my \<b\>run\|\_1\_ on fake_fez")


def test_transpile_report_one_qubit_single_precision_passes_checks(tmp_path):
    ansatz, loader = Ansatz(QuantumCircuit(1), SparsePauliOp("X")), make_loader("exact", 1)
    states = np.array([[0.6, 0.8]], dtype=np.float32)
    result = transpile_report.transpile_report("one", ansatz, loader, states, [], load_device("fake_fez"), tmp_path)
    assert (result["two_qubit_gates"], result["checks"]["expectations"]["status"]) == (0, "passed")


def test_transpile_report_mismatched_arguments_raise(tmp_path):
    ansatz, loader, device = BUILDERS["hea"](4, 1), make_loader("exact", 4), load_device("fake_fez")
    with pytest.raises(UsageError, match="loader has 3 qubits"):
        write_report(tmp_path, loader=make_loader("exact", 3))
    with pytest.raises(UsageError, match="16 finite parameters"):
        transpile_report.transpile_report("model", ansatz, loader, STATES, [0.0], device, tmp_path)
    with pytest.raises(DataError, match="at least one state"):
        transpile_report.transpile_report("model", ansatz, loader, STATES[:0], np.zeros(16), device, tmp_path)


@pytest.mark.parametrize("kind", ["exact", "shallow"])
def test_transpile_report_without_keep_samples_is_independent_of_samples(tmp_path, kind):
    ansatz, loader, device = BUILDERS["hea"](4, 1), make_loader(kind, 4), load_device("fake_manila")

    def generate_outputs(directory_name, states, **options):
        out = tmp_path / directory_name
        result = transpile_report.transpile_report("m", ansatz, loader, states, np.ones(16), device, out, **options)
        with (out / result["files"]["qpy"]).open("rb") as file:
            assert qpy.load(file)[0].num_parameters == loader.circuit.num_parameters
        # These two are aggregates over all states.
        del result["loader_infidelity"], result["checks"]["expectations"]["largest_difference"]
        return result, (out / result["files"]["qasm"]).read_text(), (out / result["files"]["picture"]).read_bytes()

    uniform = generate_outputs("uniform", np.full((2, 16), 0.25), keep_samples=True)
    one, other = generate_outputs("one", STATES[:2]), generate_outputs("other", STATES[1:])
    assert one == other
    assert one[1] == uniform[1] != generate_outputs("kept", STATES[:2], keep_samples=True)[1]
    assert "uniform superposition" in (tmp_path / "one" / "m-fake_manila.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("suffix", "text"),
    [("md", "notes"), ("qpy", "mine"), ("json", "[1]"), ("json", '{"files": {"json": "model-fake_manila.json"}}')],
)
def test_transpile_report_user_file_is_not_overwritten(tmp_path, suffix, text):
    path = tmp_path / f"model-fake_manila.{suffix}"
    path.write_text(text)
    with pytest.raises(UsageError, match=f"{suffix} is not part of an earlier transpile report"):
        write_report(tmp_path, device="fake_manila")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], text)


def test_transpile_report_rerun_replaces_only_listed_files(tmp_path):
    first = write_report(tmp_path, device="fake_manila", keep_samples=True)
    (tmp_path / "notes.txt").write_text("mine")
    write_json(tmp_path / first["files"]["json"], first | {"files": first["files"] | {"notes": "notes.txt"}})
    # Without the manifest, as after release 0.2.0, the report's own list decides.
    (tmp_path / MANIFEST_NAME).unlink()
    second = write_report(tmp_path, device="fake_manila", exports=False)
    assert {path.name for path in tmp_path.iterdir()} == {*second["files"].values(), "notes.txt", MANIFEST_NAME}
    (tmp_path / first["files"]["qasm"]).write_text("mine")
    with pytest.raises(UsageError, match="qasm is not part"):
        write_report(tmp_path, device="fake_manila")
