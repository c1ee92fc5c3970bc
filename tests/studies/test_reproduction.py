import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from qiskit.quantum_info import Statevector
from qiskit_qcl_cli.main import qcl as command

import qiskit_qcl as qcl
from qiskit_qcl.output_files import MANIFEST_NAME
from qiskit_qcl.registry import STRATEGIES
from qiskit_qcl.studies import trials
from qiskit_qcl.studies.claims import HELD, NOT_HELD, WITHIN_SPREAD, evaluate_claim
from qiskit_qcl.studies.papers.gradient_variance import ZERO, compute_gradient_variances
from qiskit_qcl.studies.papers.reproduction import EXPERIMENTS, GROUPS


@pytest.fixture(scope="module")
def quick_reproduction(tmp_path_factory):
    out = tmp_path_factory.mktemp("papers")
    result = CliRunner().invoke(
        command, ["reproduce", "all", "benchmarks", "--quick", "--workers", "1", "--out", str(out), "--json"]
    )
    assert result.exit_code == 0, result.stderr
    return out, json.loads(result.stdout)


def test_reproduce_all_experiments_write_figures_rows_and_verdicts(quick_reproduction):
    out, results = quick_reproduction
    assert list(results["experiments"]) == list(EXPERIMENTS)
    assert any("CelebA was not run" in note for note in results["notes"])
    for name, reproduction in results["experiments"].items():
        assert (out / f"{name}.png").read_bytes()[1:4] == b"PNG" and (out / f"{name}.pdf").read_bytes()[1:4] == b"PDF"
        assert len(pd.read_csv(out / f"{name}.csv")) == len(reproduction["rows"]) > 0
        assert pd.read_csv(out / f"{name}-claims.csv").to_dict("records") == reproduction["claims"]


def test_split_mnist_table_lists_all_strategies_with_published_accuracy(quick_reproduction):
    table = pd.read_csv(quick_reproduction[0] / "split-mnist-table.csv").query("model == 'wide hea'")
    published = table.pivot(index="strategy", columns="scenario", values="published")
    assert set(published.index) == set(STRATEGIES)
    assert published.loc["ewc"].to_dict() == {
        "task-incremental": 0.977, "domain-incremental": 0.589, "class-incremental": 0.198
    }  # fmt: skip
    seeds = pd.read_csv(quick_reproduction[0] / "split-mnist.csv").query("model == 'wide hea'")
    means = seeds.groupby(["scenario", "strategy"], sort=False)["average_accuracy"].mean()
    np.testing.assert_allclose(table["accuracy"], means, atol=1e-4)


def test_budgets_all_methods_stay_within_budget(quick_reproduction):
    rows = pd.read_csv(quick_reproduction[0] / "budgets.csv")
    too_small = (rows["packing"] == "one copy") & (rows["budget"] == 60)
    assert rows["qpu_seconds"].isna().equals(too_small) and rows["method"].nunique() == 4
    rows = rows[~too_small]
    assert (rows["qpu_seconds"] <= rows["budget"]).all() and (rows["qpu_seconds"] > 0.7 * rows["budget"]).all()


def test_reproduce_manifest_lists_exactly_the_written_files(quick_reproduction):
    out, _ = quick_reproduction
    assert json.loads((out / MANIFEST_NAME).read_text()).keys() == {path.name for path in out.glob("[!.]*.*")}


@pytest.mark.parametrize("name", ["forgetting.png", "forgetting-claims.csv", "forgetting-curves.csv"])
def test_reproduce_user_file_is_not_overwritten(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(qcl.QclError, match=f"{name} was not written by qcl"):
        qcl.reproduce("forgetting", quick=True, seeds=1, out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_figure_s5_ewc_beats_baseline_with_best_validation_lambda(quick_reproduction):
    out, _ = quick_reproduction
    finals, tuning = pd.read_csv(out / "figure-s5.csv"), pd.read_csv(out / "figure-s5-tuning.csv")
    means = finals.groupby("arm")["test_accuracy"].mean()
    assert means["EWC"] > means["no penalty"] + 0.1
    assert set(finals["lambda"].dropna()) == {tuning["lambda"][tuning["validation_accuracy"].idxmax()]}


def test_reproduce_overlapping_experiments_share_cached_jobs(tmp_path):
    def count_cached_jobs_after(name):
        reproduction = qcl.reproduce(name, quick=True, seeds=1, out=tmp_path, workers=1)
        assert set(reproduction.to_frame()["experiment"]) == {name}
        return len(list(tmp_path.glob("cells/*.json")))

    # Two models under two settings, and then only hybrid is new.
    assert [count_cached_jobs_after("figure-4"), count_cached_jobs_after("figure-5")] == [4, 6]


def test_reproduce_local_celeba_adds_panel(tmp_path, monkeypatch):
    monkeypatch.setenv("QCL_DATA_DIR", str(tmp_path))
    with pytest.raises(qcl.DataError, match="your own copy"):
        qcl.reproduce("figure-5", quick=True, celeba="Male")
    directory, rng = tmp_path / "celeba", np.random.default_rng(0)
    (directory / "img_align_celeba").mkdir(parents=True)
    parts = [0] * 200 + [1] * 50 + [2] * 50
    for k in range(len(parts)):
        Image.fromarray(rng.integers(1, 255, (10, 8, 3), np.uint8)).save(directory / "img_align_celeba" / f"{k}.jpg")
    attributes = "".join(f"{k}.jpg {(-1) ** k}\n" for k in range(len(parts)))
    (directory / "list_attr_celeba.txt").write_text(f"{len(parts)}\nMale\n{attributes}")
    (directory / "list_eval_partition.txt").write_text("".join(f"{k}.jpg {part}\n" for k, part in enumerate(parts)))
    reproduction = qcl.reproduce("figure-5", quick=True, seeds=1, celeba="Male", workers=1)
    assert set(reproduction.to_frame()["task"]) == {"mnist-5k", "celeba:Male"} and len(reproduction.plot().axes) == 4
    assert not any("CelebA" in note for note in reproduction.notes)


def test_reproduce_failed_experiment_is_reported_and_others_finish(monkeypatch):
    def fail_for_qcnn(tasks, **settings):
        if settings["model"] == "qcnn":
            raise MemoryError("too big")
        return qcl.train_continual(tasks, **settings)

    monkeypatch.setattr(trials, "train_continual", fail_for_qcnn)
    reproduction = qcl.reproduce("ewc-qcnn", "forgetting", quick=True, seeds=1, workers=1)
    assert list(reproduction.experiments) == ["forgetting"] and "ewc-qcnn is left out" in reproduction.notes[0]
    assert len(reproduction.failures) == 3 and reproduction.plot().axes[0].get_xlabel() == "step"


def test_reproduce_command_lists_experiments_and_rejects_unknown_name():
    text = CliRunner().invoke(command, ["reproduce", "--help"]).stdout
    assert all(name in text for name in [*EXPERIMENTS, *GROUPS])
    assert CliRunner().invoke(command, ["reproduce", "figure-7"]).exit_code == 2


@pytest.mark.parametrize(
    ("values", "bounds", "verdict"),
    [
        ([1, 2, 3], {"lower_bound": -0.48}, WITHIN_SPREAD),
        ([1, 2, 3], {"lower_bound": -0.49}, HELD),
        ([1, 2, 3], {"lower_bound": 4.49}, NOT_HELD),
        ([1, 2, 3], {"lower_bound": -1, "upper_bound": 4}, WITHIN_SPREAD),
        ([1, 2, 3], {"upper_bound": -0.49}, NOT_HELD),
        ([9], {"lower_bound": 0}, WITHIN_SPREAD),
        ([1, 1, 1], {"lower_bound": 0.9}, HELD),
    ],
)
def test_evaluate_claim_each_bound_follows_student_interval(values, bounds, verdict):
    # For 1, 2, 3 it is 2 +- 4.303 / sqrt(3) = 2 +- 2.484.
    assert evaluate_claim("claim", "measure", values, **bounds).verdict == verdict


@pytest.mark.parametrize(("model", "gate"), [("reqnn", "rx"), ("generic", "ry")])
def test_gradient_variance_zero_state_matches_qiskit(model, gate):
    ansatz = getattr(qcl, model)(4, 4, classes=1)
    on_first = [g for g in ansatz.circuit.data if g.name == gate and ansatz.circuit.find_bit(g.qubits[0]).index == 0]
    shift = np.pi / 2 * np.eye(ansatz.num_parameters)[on_first[2].params[0].index]

    def compute_expectation(theta):
        return Statevector(ansatz.circuit.assign_parameters(theta)).expectation_value(ansatz.observables[0]).real

    angles = np.random.default_rng([0, 4]).uniform(0, 2 * np.pi, (6, ansatz.num_parameters))
    expected = np.var(
        [(compute_expectation(theta + shift) - compute_expectation(theta - shift)) / 2 for theta in angles], ddof=1
    )
    images = np.random.default_rng(0).uniform(size=(2, 8, 8))
    for input_images in [images, None] if model == "reqnn" else [images]:
        assert (
            compute_gradient_variances(model, 4, 4, 6, [0], input_images)[ZERO] == pytest.approx([expected], rel=1e-4)
            and expected > 1e-3
        )
