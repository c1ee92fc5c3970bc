import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from scipy.optimize import minimize

import qiskit_qcl as qcl
from qiskit_qcl.continual import metrics
from qiskit_qcl.continual.ewc import Penalty
from qiskit_qcl.continual.fisher import estimate_fisher_information
from qiskit_qcl.continual.rehearsal import _GEM_MARGIN, Gem
from qiskit_qcl.continual.sketches import fit_class_sketch, load_sketches, sample_from_sketches, store_sketches
from qiskit_qcl.training.model import Model
from qiskit_qcl.training.readout import Head
from tests.oracles import differentiate_numerically, sample_states
from tests.small import QUICK, make_blob_dataset, select_applicable_settings


@pytest.mark.parametrize("kind", ["empirical", "true"])
@pytest.mark.parametrize("strategy", ["ewc", "ewc-full"])
def test_stored_fisher_each_kind_matches_finite_differences(strategy, kind):
    data = make_blob_dataset(classes=3, per_class=5)
    settings = QUICK | {"layers": 1, "steps": 2, "fisher": kind, "damping": 0.25, "lambda_": 1}
    run = qcl.train_continual([data], strategy=strategy, **select_applicable_settings(settings, strategy))
    model = run.model()
    cache = model.cache(data.train.x, run.tasks[0].encoder)

    def compute_log_probabilities(parameters):
        return np.log(model.outputs(cache, parameters, Head(0, 3)).probabilities)

    scores = np.array(
        [differentiate_numerically(compute_log_probabilities, run.parameters, axis) for axis in np.eye(16)]
    )
    weights = np.eye(3)[data.train.y] if kind == "empirical" else np.exp(compute_log_probabilities(run.parameters))
    matrix = np.einsum("bk,ibk,jbk->ij", weights, scores, scores) / len(weights)
    expected = matrix.diagonal() if strategy == "ewc" else 0.75 * matrix + 0.25 * np.diag(matrix.diagonal())
    np.testing.assert_allclose(run.state.memory["fisher/0"], expected, atol=1e-7)


@pytest.mark.parametrize("labelled", [True, False])
def test_fisher_shot_noise_adds_no_bias(labelled):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("a"), 0)
    states, labels = np.tile([1.0, 0], (20_000, 1)), np.zeros(20_000, int) if labelled else None

    def estimate_fisher(shots):
        engine = qcl.make_engine(qcl.Ansatz(circuit, ["Z"]), shots=shots, seed=0)
        model = Model(engine.settings.replace(logit_scale=1), engine, 1)
        return estimate_fisher_information(model, model.cache(states), np.array([0.2]), Head(0, 1), labels)[0][0]

    # Squaring one estimate would add the derivative's variance, cos^2(0.2) / 32, to its square, sin^2(0.2): 76% more.
    assert estimate_fisher(16) == pytest.approx(estimate_fisher(None), rel=0.05)


@pytest.mark.parametrize("strategy", ["ewc", "ewc-full"])
def test_fisher_few_shots_has_no_negative_eigenvalue(strategy):
    settings = QUICK | {"layers": 1, "steps": 0, "shots": 4, "fisher_samples": 4, "lambda_": 1}
    fisher = qcl.train_continual([make_blob_dataset()], strategy=strategy, **settings).state.memory["fisher/0"]
    spectrum = fisher if fisher.ndim == 1 else np.linalg.eigvalsh(fisher)
    assert -1e-12 < spectrum.min() < spectrum.max()


def test_online_ewc_two_tasks_store_decayed_sum():
    tasks, settings = [make_blob_dataset(0), make_blob_dataset(1)], QUICK | {"steps": 3, "lambda_": 2, "decay": 0.5}
    per_task, online = (
        qcl.train_continual(tasks, strategy=s, **select_applicable_settings(settings, s)).state.memory
        for s in ("ewc", "ewc-online")
    )
    np.testing.assert_allclose(online["fisher/1"], per_task["fisher/1"] + 0.5 * per_task["fisher/0"])


@pytest.mark.parametrize("full", [False, True])
def test_penalty_gradient_several_tasks_matches_finite_differences(full):
    rng = np.random.default_rng(0)
    fishers = [root @ root.T if full else root[0] ** 2 for root in rng.normal(size=(2, 4, 4))]
    anchors, (point, direction) = rng.normal(size=(2, 2, 4))
    matrices = fishers if full else map(np.diag, fishers)
    terms = list(zip([3, 5], matrices, anchors, strict=True))

    def compute_penalty(theta):
        return sum(strength * (theta - anchor) @ matrix @ (theta - anchor) for strength, matrix, anchor in terms)

    assert Penalty([3, 5], fishers, anchors)(point, np.zeros(4), 0) @ direction == pytest.approx(
        differentiate_numerically(compute_penalty, point, direction)
    )


def test_gem_conflicting_gradient_solves_quadratic_programme():
    rng = np.random.default_rng(0)
    past_gradients = rng.normal(size=(3, 6))
    gradient = rng.normal(size=6) - 2 * past_gradients[0]
    dual = minimize(
        lambda v: np.sum((gradient + v @ past_gradients) ** 2), np.ones(3), bounds=[(_GEM_MARGIN, None)] * 3, tol=1e-14
    )
    projected = Gem()._combine_gradients(gradient, past_gradients)
    np.testing.assert_allclose(projected, gradient + dual.x @ past_gradients, atol=1e-5)
    assert (past_gradients @ projected > -1e-9).all()
    np.testing.assert_array_equal(Gem()._combine_gradients(past_gradients[0], past_gradients[:1]), past_gradients[0])


@pytest.mark.parametrize("complex_states", [False, True])
def test_sketch_samples_random_phases_match_class_density_matrix(complex_states):
    rng = np.random.default_rng(0)
    centre, *directions = sample_states(rng, 4, 3, complex_states)
    states = centre + 0.2 * rng.normal(size=(800, 3)) @ directions
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    states *= np.exp(2j * np.pi * rng.random((800, 1))) if complex_states else rng.choice([-1, 1], (800, 1))
    sampled_states, _ = sample_from_sketches([fit_class_sketch(states, 8)], 4000, rng)
    np.testing.assert_allclose(
        sampled_states.T @ sampled_states.conj() / 4000, states.T @ states.conj() / 800, atol=0.01
    )


@pytest.mark.parametrize("count", [4, 7, 12, 40])
def test_sketch_small_class_does_not_span_its_samples(count):
    states = sample_states(np.random.default_rng(0), count, 8, False)
    (sketch,) = fit_class_sketch(states, 32, gaussian_count=8).gaussians
    assert len(sketch) == count // 4
    assert np.linalg.norm(states @ np.linalg.qr(sketch.T)[0], axis=1).max() < 0.9


def test_sketch_two_clusters_preserves_modes_and_weights():
    rng, modes = np.random.default_rng(0), np.eye(8)[[0, 5]]
    states = modes[(rng.random(600) < 0.25).astype(int)] + np.abs(rng.normal(0, 0.05, (600, 8)))
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    memory = {}
    store_sketches([fit_class_sketch(states, 2, gaussian_count=4)], memory, "sketch/0")
    mixed, single_gaussian = (
        sample_from_sketches(each, 2000, rng)[0] @ modes.T
        for each in (load_sketches(memory, "sketch/0", 1), [fit_class_sketch(states, 8)])
    )
    assert mixed.max(axis=1).min() > 0.95 > 0.8 > single_gaussian.max(axis=1).min()
    assert mixed.argmax(axis=1).mean() == pytest.approx(0.25, abs=0.04)


def test_sketch_identical_samples_give_one_gaussian():
    assert fit_class_sketch(np.tile(np.eye(4)[0], (600, 1)), 2, gaussian_count=8).shares == [1]


def test_sketch_tiny_class_is_not_stored():
    tasks = [make_blob_dataset(0), make_blob_dataset(1, per_class=4)]
    with pytest.raises(qcl.UsageError, match="class '0' has 3 training samples"):
        qcl.train_continual(tasks, strategy="sketch", progress=lambda *_: pytest.fail("it trained"), **QUICK)
    run = qcl.train_continual(tasks[::-1], lambda_="auto", **QUICK)
    assert not any(name.startswith("probe/0") for name in run.state.memory)


def test_transfer_metrics_known_matrix_match_expected_values():
    matrix = np.array([[0.9, 0.6, 0.2], [0.7, 1.0, 0.45], [0.5, 0.8, 0.8]])
    assert metrics.compute_average_accuracy(matrix) == pytest.approx(0.7)
    assert metrics.compute_backward_transfer(matrix) == pytest.approx(-0.3)
    assert metrics.compute_forward_transfer(matrix, [0.5, 0.25]) == pytest.approx(0.15)
