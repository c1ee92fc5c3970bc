"""A scikit-learn classifier over `train_continual`, which also learns task after task."""

import math
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from qiskit_qcl.circuits.families.base import TooFewObservables
from qiskit_qcl.data.arrays import as_batch, as_samples
from qiskit_qcl.data.dataset import Dataset, attach_columns, reorder_dataset
from qiskit_qcl.data.frames import convert_to_pandas, is_frame
from qiskit_qcl.engines.resolution import ENGINE_SETTINGS, inherit_options
from qiskit_qcl.errors import DataError, UsageError
from qiskit_qcl.interop.changed_parameters import (
    find_changes,
    merge_changed_settings,
    reject_model_changes,
    reset_cleared_settings,
)
from qiskit_qcl.interop.labelling import build_labelled_dataset
from qiskit_qcl.interop.partial_scaling import RunningStatistics, validate_first_batch
from qiskit_qcl.runs import prediction
from qiskit_qcl.runs.comparison import find_default_directory
from qiskit_qcl.runs.folder import load_single_run, save_run
from qiskit_qcl.runs.request import Request
from qiskit_qcl.runs.run import Run
from qiskit_qcl.runs.trainer import Training
from qiskit_qcl.runs.training import execute_training, resolve_resume_state
from qiskit_qcl.settings.groups import ClassifierSettings, OptimiserSettings
from qiskit_qcl.settings.help import expand_settings_signature
from qiskit_qcl.settings.rules import Scope
from qiskit_qcl.settings.values import RULES, list_setting_names, validate_options
from qiskit_qcl.training.readout import softmax

_SETTINGS = list_setting_names(ClassifierSettings)
_SPLIT_PARAMETERS = ("train_size", "validation_size", "test_size", "channel_order")
_PREDICTION_PARAMETERS = (*ENGINE_SETTINGS, "noise_model")


class QuantumClassifier(ClassifierMixin, BaseEstimator):
    """Classifies images (N, H, W) or (N, H, W, 3), rows of features, or complex states.

    After `fit`, `run_` is the `Run`, and `classes_` are the labels that the latest task predicts. The classifier holds
    no samples, unless `keep_samples` is set or its strategy stores some.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> x, y = load_iris(return_X_y=True)
        >>> qcl.QuantumClassifier(steps=100).fit(x[::2], y[::2]).score(x[1::2], y[1::2]) > 0.9
        True
    """

    @expand_settings_signature
    def __init__(  # type: ignore[misc]
        self,
        model: Any = "hea",
        *,
        strategy: Any = "ewc",
        validation_size: int | None = 0,
        test_size: int | None = 0,
        noise_model: Any = None,
        out: str | Path | None = None,
        random_state: int | np.random.RandomState | None = 0,
        **settings: Unpack[ClassifierSettings],
    ) -> None:
        """Store the parameters. None selects a setting's default.

        Args:
            model: A family's name, a circuit file or an `Ansatz`. By default, its `readout` is linear if there are
                more classes than observables, or if `heads` lets their number grow.
            strategy: A name or a `Strategy`, for `learn_task`.
            validation_size: The number of samples held out for validation. By default all samples are trained on,
                unless `early_stopping` needs a tenth.
            test_size: The number of samples held out for testing. By default there are none.
            noise_model: A Qiskit Aer noise model.
            out: Each fit trains in a subdirectory of it, where it can resume and where a real device's ledger is kept.
            random_state: The seed.
            **settings: The training and engine settings, named as the command-line options are.

        Raises:
            TypeError: If a keyword is not a setting.
        """
        if unknown := settings.keys() - _SETTINGS:
            raise TypeError(f"QuantumClassifier has no setting {unknown.pop()!r}")
        for name in _SETTINGS:
            setattr(self, name, settings.get(name))
        self.model = model
        self.strategy = strategy
        self.validation_size = validation_size
        self.test_size = test_size
        self.noise_model = noise_model
        self.out = out
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn one task from scratch.

        Args:
            X: Images of shape (N, H, W) or (N, H, W, 3), rows of features, or complex states.
            y: The labels, of shape (N,).
            sample_weight: The samples' weights. A weight of 2 counts a sample twice.

        Returns:
            This classifier.

        Raises:
            DataError: If the samples, labels or weights are invalid.
            UsageError: If a setting is invalid.
        """
        return self._train_task(X, y, sample_weight, None)

    def learn_task(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn one more task, while `strategy` protects the earlier ones. Their samples are not needed.

        On an unfitted classifier, this is `fit`.

        Args:
            X: Images of shape (N, H, W) or (N, H, W, 3), rows of features, or complex states.
            y: The labels, of shape (N,).
            sample_weight: The samples' weights. A weight of 2 counts a sample twice.

        Returns:
            This classifier.

        Raises:
            DataError: If the samples, labels or weights are invalid.
            UsageError: If a parameter that defines the model was changed after fitting.
        """
        if not hasattr(self, "run_"):
            return self.fit(X, y, sample_weight)
        changes = self._find_changes()
        reject_model_changes(self.run_, changes, allowed=["heads"] if self.heads is not None else [])
        return self._train_task(X, y, sample_weight, self._reset_inherited_settings(self.run_, changes))

    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Take `steps` more steps on the latest task, with a new learning-rate schedule.

        The first call is a `fit`. It fits the scaling of features, for which it needs 10 samples. A later batch
        updates that scaling only if it brings a new class, or variation in a column that was constant.

        Args:
            X: Images of shape (N, H, W) or (N, H, W, 3), rows of features, or complex states.
            y: The labels, of shape (N,).
            classes: All of the task's classes. The first call needs them if its samples lack some.
            sample_weight: The samples' weights. A weight of 2 counts a sample twice.

        Returns:
            This classifier.

        Raises:
            DataError: If the data is invalid, the first batch is too small, or `classes` differs between calls.
            UsageError: If the classifier was loaded with several tasks, or a changed parameter cannot take effect.
        """
        if not hasattr(self, "run_"):
            return self._train_task(X, y, sample_weight, None, classes, is_first_batch=True)
        fitted_classes = np.sort(self.run_.label_values[-1])
        if classes is not None and not np.array_equal(np.unique(classes), fitted_classes):
            raise DataError(
                f"classes must be the same in every call: {fitted_classes.tolist()}, not {np.unique(classes).tolist()}"
            )
        if len(self.run_.tasks) > 1 and not getattr(self, "_before_latest", None):
            raise UsageError(
                f"partial_fit cannot continue a loaded classifier with {len(self.run_.tasks)} tasks, because its "
                "strategy state already includes the latest task; it can be trained further only by learn_task"
            )
        changes = self._find_changes()
        start = getattr(self, "_before_latest", None)
        reject_model_changes(self.run_, changes)
        if start:
            start = self._reset_inherited_settings(start, changes)
        return self._train_task(X, y, sample_weight, start, fitted_classes, self.run_)

    def predict_proba(self, X: ArrayLike, task: int | None = None) -> np.ndarray:
        """Predict class probabilities.

        Args:
            X: Images of shape (N, H, W) or (N, H, W, 3), rows of features, or complex states.
            task: The task's number, counted from 1. Default: the latest task.

        Returns:
            The probabilities, with one column per class in sorted order.

        Raises:
            NotFittedError: If the classifier is not fitted.
            UsageError: If `task` does not exist, or a parameter that defines the model was changed after fitting.
        """
        return softmax(self._compute_logits(X, task))

    def decision_function(self, X: ArrayLike, task: int | None = None) -> np.ndarray:
        """Compute the logits.

        Args:
            X: Images of shape (N, H, W) or (N, H, W, 3), rows of features, or complex states.
            task: The task's number, counted from 1. Default: the latest task.

        Returns:
            The logits, with one column per class in sorted order. For two classes, a vector of the second logit
            minus the first.

        Raises:
            NotFittedError: If the classifier is not fitted.
            UsageError: If `task` does not exist, or a parameter that defines the model was changed after fitting.
        """
        logits = self._compute_logits(X, task)
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def _compute_logits(self, X: ArrayLike, task: int | None) -> np.ndarray:
        check_is_fitted(self)
        index = self._resolve_task_index(task)
        X = convert_to_pandas(X)
        matches_columns_by_name = is_frame(X) and self.run_.tasks[index].columns
        x = (
            X
            if matches_columns_by_name
            else self._validate_samples(X, reset=False, is_latest_task=index == len(self.run_.tasks) - 1)
        )
        options = {name: getattr(self, name) for name in _SETTINGS if name in ENGINE_SETTINGS}
        options["ledger"] = self.out and Path(self.out) / "predictions"
        options["channel_order"] = self.channel_order
        predictions = prediction.predict(
            self._get_prediction_run(), x, task=index + 1, noise_model=self.noise_model, **options
        )
        return predictions.outputs.logits[:, np.argsort(self._get_output_labels(index))]

    def _get_prediction_run(self) -> Run:
        """Return the fitted run under the current values of the parameters that affect a prediction."""
        changes = self._find_changes()
        # `heads` may be set for the next `learn_task`.
        reject_model_changes(self.run_, changes, allowed=["heads"])
        run = reset_cleared_settings(self.run_, changes, _PREDICTION_PARAMETERS)
        overrides = {}
        if "random_state" in changes:
            overrides["seed"] = self._draw_seed()
        if "logit_scale" in changes:
            if self.logit_scale is None or run.settings.link == "born":
                raise UsageError(f"logit_scale={self.logit_scale} cannot apply to this fitted model; call fit again")
            overrides["logit_scale"] = self.logit_scale
        return replace(run, settings=run.settings.replace(**validate_options(overrides))) if overrides else run

    def _find_changes(self) -> dict[str, Any]:
        return find_changes(self._fitted_parameters, self.get_params(deep=False))

    @staticmethod
    def _reset_inherited_settings(start: Run, changes: dict[str, Any]) -> Run:
        """Reset the cleared derived settings of `start`. `_create_training` resets the others."""
        derived = [name for name, rule in RULES.items() if rule.default is None and not rule.defines_model]
        return reset_cleared_settings(start, changes, [*derived, "noise_model"])

    def _draw_seed(self) -> int:
        state = self.random_state
        return int(state if isinstance(state, Integral) else check_random_state(state).randint(2**31 - 1))

    def predict(self, X: ArrayLike, task: int | None = None) -> np.ndarray:
        """Predict labels.

        Args:
            X: Images of shape (N, H, W) or (N, H, W, 3), rows of features, or complex states.
            task: The task's number, counted from 1. Default: the latest task.

        Returns:
            The most probable label of each sample, in the type that `fit` received.

        Raises:
            NotFittedError: If the classifier is not fitted.
            UsageError: If `task` does not exist, or a parameter that defines the model was changed after fitting.
        """
        class_indices = self.predict_proba(X, task).argmax(axis=1)
        return np.sort(self._get_output_labels(self._resolve_task_index(task)))[class_indices]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: Any = None, task: int | None = None) -> float:
        """Compute the accuracy.

        Args:
            X: Images of shape (N, H, W) or (N, H, W, 3), rows of features, or complex states.
            y: The labels, of shape (N,).
            sample_weight: The samples' weights. A weight of 2 counts a sample twice.
            task: The task's number, counted from 1. Default: the latest task.

        Returns:
            The weighted fraction of samples that are classified correctly.

        Raises:
            NotFittedError: If the classifier is not fitted.
            UsageError: If `task` does not exist, or a parameter that defines the model was changed after fitting.
        """
        return accuracy_score(y, self.predict(X, task), sample_weight=sample_weight)

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Save the classifier as a run directory, which the `qcl` command also reads.

        Args:
            folder: The path of the run directory.
            overwrite: Whether to replace a run that the directory already holds.

        Raises:
            NotFittedError: If the classifier is not fitted.
            QclError: If the directory holds a run and `overwrite` is false.
        """
        check_is_fitted(self)
        save_run(self.run_, folder, overwrite=overwrite)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Load a classifier from a run directory.

        Args:
            folder: A directory written by `save`, or any other run directory. The labels of the latter are text,
                unless all are non-negative integers.

        Returns:
            The fitted classifier.

        Raises:
            QclError: If the directory holds no readable run.
        """
        run = load_single_run(folder)
        stored = inherit_options(run.settings, run.asked, {})
        settings = {name: stored[name] for name in _SETTINGS if name not in _SPLIT_PARAMETERS}
        # Format 1 stored settings that did not apply, which would be refused in a new fit.
        unused = ("layers", "topology") if Scope.LAYERS not in run.family.scopes else ()
        settings |= dict.fromkeys(unused) | ({"model": run.custom} if run.custom else {})
        settings = {name: value for name, value in settings.items() if value != RULES[name].default}
        classifier = cls(noise_model=run.noise_model, random_state=run.settings.seed, **settings)
        if not run.label_values:
            are_integer_labels = all(
                text.isdecimal() and text == str(int(text)) for task in run.tasks for text in task.labels
            )
            run.label_values = [
                np.array([int(text) if are_integer_labels else text for text in task.labels]) for task in run.tasks
            ]
        classifier.n_features_in_ = math.prod(run.tasks[-1].sample_shape)
        return classifier._store_fitted_run(run)

    def _train_task(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        start: Run | None,
        classes: Any = None,
        existing_run: Run | None = None,
        is_first_batch: bool = False,
    ) -> Self:
        """Train a new task after those of `start`, or continue the last task of `existing_run`."""
        if y is None:
            raise DataError("QuantumClassifier requires y to be passed, but the target y is None")
        X = convert_to_pandas(X)
        matches_columns_by_name = bool(existing_run and existing_run.tasks[-1].columns) and is_frame(X)
        x = X if matches_columns_by_name else self._validate_samples(X, reset=not existing_run)
        y = column_or_1d(y, warn=True)
        check_consistent_length(x, y)
        check_classification_targets(y)

        task_number = len(start.tasks) + 1 if start else 1
        seed = self._draw_seed()
        split_options = {name: getattr(self, name) for name in _SPLIT_PARAMETERS} | {
            "name": f"task {task_number}",
            "seed": seed,
        }
        if self.early_stopping and not self.validation_size:
            split_options["validation_size"] = None
        samples = X if _has_column_names(X) and not existing_run else x
        data, labels = build_labelled_dataset(samples, y, sample_weight, classes, split_options)
        if existing_run:
            training, statistics = self._build_continued_training(data, start, seed, existing_run)
        else:
            training = self._create_training(data, start, seed)
            statistics = None
        if is_first_batch:
            task = training.run.tasks[-1]
            validate_first_batch(task.train, task.encoder)
            are_scaled_features = task.encoder.has_fitted_statistics and len(task.encoder.shape) == 1
            statistics = RunningStatistics.from_samples(task.train) if are_scaled_features else None
        order = [list(map(str, labels)).index(text) for text in training.run.tasks[-1].labels]
        run_directory = None
        if self.out:
            run_directory = self._select_run_directory(training, f"task-{task_number}")
            training = resolve_resume_state(training, run_directory, overwrite=False)
        previous_labels = start.label_values if start else []
        label_values = [*previous_labels, labels[order]]
        training.run.label_values = label_values
        run = execute_training(training, run_directory)
        self._before_latest = start
        self._scaling_statistics = statistics
        return self._store_fitted_run(replace(run, label_values=label_values, settings=run.settings.replace(seed=seed)))

    def _build_continued_training(
        self, data: Dataset, start: Run | None, seed: int, existing_run: Run
    ) -> tuple[Training, RunningStatistics | None]:
        """Return a training that continues `existing_run` with the current parameters, and its scaling statistics."""
        latest_task = existing_run.tasks[-1]
        data = reorder_dataset(data, labels=latest_task.labels, columns=latest_task.columns)
        latest_task.encoder.validate_pixels("X", data.train.x)
        current = self._create_training(data, start, seed)
        settings = merge_changed_settings(existing_run.settings, current.run.settings, self._find_changes())
        explicit = {name: getattr(self, name) for name in list_setting_names(OptimiserSettings)}
        settings = settings.replace(**validate_options(explicit))

        statistics = getattr(self, "_scaling_statistics", None)
        merged = statistics and statistics.merge_statistics(RunningStatistics.from_samples(data.train))
        if statistics and merged and statistics.is_extended_by(merged):
            samples = attach_columns(merged.to_samples(), latest_task.columns)
            encoder = type(latest_task.encoder).fit(samples, settings.replace(scale=True), [], existing_run.custom)
            latest_task = replace(latest_task, encoder=encoder)
            statistics = merged

        training = Training(
            current.request, replace(existing_run, settings=settings, tasks=[*existing_run.tasks[:-1], latest_task])
        )
        training.warm_start_from(existing_run)
        return training, statistics

    def _create_training(self, data: Dataset, start: Run | None, seed: int) -> Training:
        """Create a validated training, with the linear readout if none is set and the fixed one is insufficient."""
        explicit_options = {name: getattr(self, name) for name in _SETTINGS if name not in _SPLIT_PARAMETERS} | {
            "seed": seed
        }
        if start:
            # None would inherit the value of the earlier task.
            cleared = [
                name for name, value in self._find_changes().items() if value is None and name in explicit_options
            ]
            explicit_options |= {name: RULES[name].default for name in cleared}
        if start and start.custom:
            del explicit_options["model"]

        def create_training(**changes: Any) -> Training:
            request = Request.read(
                [data], explicit_options | changes, continual=True, start=start, noise_model=self.noise_model
            )
            return Training(request).checked()

        if start or self.readout is not None or self.link == "born":
            return create_training()
        with suppress(TooFewObservables):
            fixed_readout_training = create_training()
            if fixed_readout_training.run.settings.heads == "shared" or not fixed_readout_training.run.ansatz:
                return fixed_readout_training
        return create_training(readout="linear")

    def _select_run_directory(self, training: Training, name: str) -> Path:
        """Return the run directory: `name` for the first fit, and a distinct directory for any different one."""
        assert self.out
        directory = Path(self.out).expanduser() / name
        with suppress(FileExistsError):
            directory.mkdir(parents=True)
            return directory
        return find_default_directory([training], directory.parent, name)

    def _store_fitted_run(self, run: Run) -> Self:
        """Store `run` as the fitted state, without its samples, because estimators are often pickled and shared."""
        retained_splits = [{"test": task.test_if_any()} if run.settings.keep_samples else {} for task in run.tasks]
        run.tasks = [replace(task, splits=splits) for task, splits in zip(run.tasks, retained_splits, strict=True)]
        self.run_ = run
        self._fitted_parameters = self.get_params(deep=False)
        self.classes_ = np.sort(self._get_output_labels(len(run.tasks) - 1))
        return self

    def _resolve_task_index(self, task: int | None) -> int:
        return len(self.run_.tasks) - 1 if task is None else self.run_.task_index(task)

    def _get_output_labels(self, index: int) -> np.ndarray:
        """Return the labels of a task's probabilities, in the run's order."""
        labels = self.run_.label_values
        return np.concatenate(labels) if self.run_.settings.heads == "class-incremental" else labels[index]

    def _validate_samples(self, X: Any, *, reset: bool, is_latest_task: bool = True) -> np.ndarray:
        """Validate `X` as scikit-learn does, and return it as a batch. `reset` records its features for later calls."""
        # scikit-learn rejects complex numbers, so it validates only the real parts.
        array = np.asarray(X)
        is_complex = array.dtype.kind == "c"
        x = check_array(array.real if is_complex else X, allow_nd=True, input_name="X", estimator=self)
        # Images of another size are resampled, but rows must be as long as in training.
        if reset or (is_latest_task and x.ndim == 2):
            rows = X if x.ndim == 2 else np.broadcast_to(0, (len(x), x[0].size))
            validate_data(self, rows, reset=reset, skip_check_array=True)
        # Whether a row of zeros is a blank image depends on the columns' names, and on the fitted model.
        read_batch = as_samples if reset and not _has_column_names(X) else as_batch
        return read_batch("X", array if is_complex else x)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle lacks the settings that were added after its release.
        super().__setstate__(dict.fromkeys(_SETTINGS) | state)
        if "run_" in state and "_fitted_parameters" not in state:
            # The pickle is from a release that did not record them.
            self._fitted_parameters = self.get_params(deep=False)

    def __sklearn_is_fitted__(self) -> bool:
        """Return whether `run_` exists. The default check, for a trailing underscore, would match `lambda_`."""
        return hasattr(self, "run_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def _has_column_names(X: Any) -> bool:
    """Return whether `X` is a pandas DataFrame whose columns are not just its default labels 0, 1, ..."""
    return is_frame(X) and list(X.columns) != list(range(X.shape[1]))
