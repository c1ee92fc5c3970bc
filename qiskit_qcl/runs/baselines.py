"""The controls that a claim about a quantum model needs, on its own split and its own reduced inputs."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
lazy from sklearn.linear_model import LogisticRegression

from qiskit_qcl.circuits.ansatz import Ansatz
from qiskit_qcl.circuits.families.base import build_z_and_zz_observables
from qiskit_qcl.continual.lesson import Lesson, apply_identity_transform, compute_sample_weights
from qiskit_qcl.continual.tasks import Heads
from qiskit_qcl.data.dataset import Samples
from qiskit_qcl.engines.engine import make_engine
from qiskit_qcl.errors import UsageError
from qiskit_qcl.progress import Progress, ignore_progress
from qiskit_qcl.runs.run import Run
from qiskit_qcl.training.classification_metrics import compute_classification_metrics
from qiskit_qcl.training.loop import run_optimizer
from qiskit_qcl.training.mlp import Mlp
from qiskit_qcl.training.model import Model

Features = Callable[[np.ndarray], np.ndarray]
Fitted = tuple[int, Features]
"""A model's number of trained parameters, and its probabilities for rows of features."""

_PENALTIES, _RATES = (1e-3, 1e-2, 0.1, 1, 10), (0.001, 0.003, 0.01, 0.03)
_MIN_STEPS, _MAX_SAMPLES = 1000, 20_000
_REPORTED_METRICS = ("balanced_accuracy", "auc", "accuracy_interval")


def require_splits(run: Run) -> None:
    """Refuse before any training."""
    if not (len(run.tasks[0].validation) and len(run.tasks[0].test)):
        raise UsageError("baselines need validation samples to choose their settings on, and test samples")


def evaluate_baselines(run: Run, progress: Progress = ignore_progress) -> list[dict[str, Any]]:
    """A row for each, ready for JSON. Its penalty or its learning rate is the best on the validation samples."""
    task, rows = run.tasks[0], list[dict[str, Any]]()

    def inputs(x: np.ndarray) -> np.ndarray:
        encoded = task.encoder(x)
        return np.hstack([encoded.real, encoded.imag]) if np.iscomplexobj(encoded) else encoded

    controls = {
        "logistic regression": (_fit_regressions, inputs),
        "mlp": (_fit_networks, inputs),
        "untrained circuit": (_fit_regressions, _make_untrained_features(run)),
    }
    weights = compute_sample_weights(task.validation, run.settings.class_weight, task.labels)
    for name, (candidates, features) in controls.items():
        progress("baselines", len(rows), len(controls))
        held_out = Samples(features(task.validation.x), task.validation.y)
        count, best = max(
            candidates(run, features), key=lambda fit_candidate: _compute_accuracy(fit_candidate[1], held_out, weights)
        )
        figures = compute_classification_metrics(best(features(task.test.x)), task.test.y, task.labels)
        accuracy = float(np.trace(figures["confusion_matrix"]) / len(task.test))
        rows.append(
            {"model": name, "parameters": count, "test_accuracy": accuracy} | {k: figures[k] for k in _REPORTED_METRICS}
        )
    progress("baselines", len(rows), len(controls))
    return rows


def _compute_accuracy(probabilities: Features, samples: Samples, weights: np.ndarray | None) -> float:
    return float(np.average(probabilities(samples.x).argmax(axis=1) == samples.y, weights=weights))


def _fit_regressions(run: Run, features: Features) -> Iterable[Fitted]:
    task = run.tasks[0]
    samples = task.train.subset(min(len(task.train), _MAX_SAMPLES), run.settings.seed)
    rows, weights = features(samples.x), compute_sample_weights(samples, run.settings.class_weight, task.labels)
    # One scale for all features keeps their proportions, and lets one range of penalties serve.
    mean, scale = rows.mean(axis=0), np.sqrt(rows.var(axis=0).mean()) or 1.0

    def fit_candidate(inverse_penalty: float) -> Fitted:
        with warnings.catch_warnings(action="ignore"):  # The weakest penalties may not converge, and then lose.
            model = LogisticRegression(C=inverse_penalty, max_iter=300).fit((rows - mean) / scale, samples.y, weights)

        def probabilities(x: np.ndarray) -> np.ndarray:
            return model.predict_proba((x - mean) / scale) @ np.eye(len(task.labels))[model.classes_]

        return model.coef_.size + model.intercept_.size, probabilities

    return map(fit_candidate, _PENALTIES)


def _make_untrained_features(run: Run) -> Features:
    """Every Z and ZZ of each circuit at random starting angles, without noise."""
    assert run.ansatz
    ansatz = Ansatz(
        run.ansatz.circuit,
        build_z_and_zz_observables(run.num_qubits, run.inputs.flips) or run.ansatz.observables,
        run.ansatz.inputs,
    )
    engine, rng = make_engine(ansatz), np.random.default_rng(run.settings.seed)
    thetas = rng.normal(0, run.settings.start_spread, (run.settings.circuits, ansatz.num_parameters))

    def values(x: np.ndarray) -> np.ndarray:
        rows = run.tasks[0].encoder(x)
        return np.hstack([engine.expectations(rows, theta) for theta in thetas])

    return values


def _fit_networks(run: Run, inputs: Features) -> Iterable[Fitted]:
    """One hidden layer, as wide as brings its parameters nearest to the run's."""
    task, heads = run.tasks[0], Heads("shared", [run.tasks[0].labels], paired=True)
    width = inputs(task.train.x[:1]).shape[1]
    units = max(1, round((len(run.parameters) - heads.outputs) / (width + 1 + heads.outputs)))
    plain = {"readout": "fixed", "link": "logistic", "logit_scale": 1.0, "optimizer": "adam", "shots": None}
    settings = run.settings.replace(
        **plain, steps=max(_MIN_STEPS, run.settings.steps), batch_size=max(32, run.settings.batch_size)
    )

    def fit_candidate(attempt: int, rate: float) -> Fitted:
        # A few units can all start dead, so each rate also gets a starting point of its own.
        model = Model(
            settings.replace(learning_rate=rate, seed=settings.seed + attempt),
            Mlp([width, units, heads.outputs]),
            heads.outputs,
        )
        lesson = Lesson(0, model, heads, task.train, task.validation, inputs, ignore_progress)
        parameters = model.starting_point()
        for _ in run_optimizer(
            lesson.loss(), apply_identity_transform, parameters, np.zeros((2, len(parameters))), model.settings
        ):
            pass
        return len(parameters), lambda x: model.outputs(model.cache(x), parameters, lesson.head()).probabilities

    return (fit_candidate(*each) for each in enumerate(_RATES))
