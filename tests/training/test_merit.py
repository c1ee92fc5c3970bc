import numpy as np
import pytest
from scipy.stats import binomtest, norm
from sklearn import metrics

import qiskit_qcl as qcl
from qiskit_qcl.training.classification_metrics import compute_classification_metrics, compute_wilson_interval
from qiskit_qcl.training.readout import softmax
from tests.small import QUICK, make_blob_dataset


@pytest.mark.parametrize("classes", [2, 10])
def test_metrics_same_predictions_match_scikit_learn(classes):
    run = qcl.train(make_blob_dataset(classes=classes, spread=2), readout="linear", **QUICK)
    test = run.tasks[0].test
    probabilities = qcl.predict(run, test.x).probabilities
    predicted, scores = probabilities.argmax(axis=1), probabilities[:, 1] if classes == 2 else probabilities
    assert 0.2 < np.mean(predicted == test.y) < 1
    for results in (run.results(), qcl.evaluate(run)):
        assert results["test_accuracy"] == metrics.accuracy_score(test.y, predicted)
        assert results["balanced_accuracy"] == metrics.balanced_accuracy_score(test.y, predicted)
        assert results["auc"] == pytest.approx(metrics.roc_auc_score(test.y, scores, multi_class="ovr"), abs=1e-14)
        assert results["recall"] == metrics.recall_score(test.y, predicted, average=None).tolist()
        assert results["confusion_matrix"] == metrics.confusion_matrix(test.y, predicted).tolist()
    accuracy = results["test_accuracy"]
    assert results["test_accuracy_error"] == pytest.approx(np.sqrt(accuracy * (1 - accuracy) / len(test)))


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_wilson_interval_any_hit_count_matches_scipy(hits):
    assert compute_wilson_interval(hits / 20, 20) == pytest.approx(
        tuple(binomtest(hits, 20).proportion_ci(method="wilson"))
    )


@pytest.mark.parametrize("counts", [(90, 10), (30, 30, 15)])
def test_metric_intervals_repeated_trials_have_95_percent_coverage(counts):
    rng, names = np.random.default_rng(0), list("abc")[: len(counts)]

    def simulate_metrics(size_factor):
        targets = np.repeat(range(len(counts)), size_factor * np.array(counts))
        logits = 1.2 * np.eye(len(counts))[targets] + rng.normal(size=(len(targets), len(counts)))
        return compute_classification_metrics(softmax(logits), targets, names)

    population_metrics, trials = simulate_metrics(1000), [simulate_metrics(1) for _ in range(200)]
    if len(counts) == 2:
        assert population_metrics["auc"] == pytest.approx(norm.cdf(1.2), abs=0.005)
    for name in ("auc", "balanced_accuracy"):
        low, high = np.transpose([trial[f"{name}_interval"] for trial in trials])
        assert 0.9 <= np.mean((low <= population_metrics[name]) & (population_metrics[name] <= high)) <= 0.99


def test_metrics_majority_only_predictions_score_chance_level():
    results = compute_classification_metrics(np.tile([0.8, 0.2], (100, 1)), np.repeat([0, 1], [90, 10]), ["4", "9"])
    assert (results["majority_accuracy"], results["better_than_majority"]) == (0.9, False)
    assert (results["balanced_accuracy"], results["auc"], results["recall"]) == (0.5, 0.5, [1, 0])


def test_metrics_classes_without_samples_are_excluded():
    results = compute_classification_metrics(np.eye(3)[[0, 0, 2]], np.zeros(3, int), list("abc"))
    assert (results["auc"], results["recall"], results["balanced_accuracy"]) == (None, [2 / 3, None, None], 2 / 3)
