"""In every scenario, each option either changes the result or the output, or is rejected."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from qiskit import qpy
from qiskit.circuit.library import real_amplitudes

import qiskit_qcl as qcl
from qiskit_qcl.runs.record import list_run_files
from qiskit_qcl.settings.groups import EvaluationSettings
from qiskit_qcl.settings.values import RULES, format_flag, list_setting_names
from tests.small import make_blob_dataset, make_blobs

OTHER_VALUES = {
    "encoding": "angle", "class_weight": {"1": 3}, "early_stopping": True, "patience": 1, "curve_split": "test",
    "baselines": True, "loader_fit": "exhaustive",
    "label_column": "b", "train_size": 12, "validation_size": 2, "test_size": 4, "channel_order": "planes",
    "keep_samples": True, "symmetry": "left-right", "image_size": 2, "grey": True, "pixel_order": "line",
    "scale": False, "model": "qcnn", "layers": 2, "topology": "line", "readout": "linear", "link": "born",
    "logit_scale": 3.0,
    "start_spread": 0.3, "steps": 3, "batch_size": 3, "optimizer": "nesterov", "learning_rate": 0.3,
    "schedule": "constant", "curve_points": 1, "backend": "aer", "device": "fake_lima", "shots": 7, "seed": 1,
    "noise": "depolarizing=0.2", "loader": "shallow", "loader_cnots": 0, "mitigate_readout": True, "zne": True,
    "precision": "single", "gradient": "spsa", "shift_parameters": 2, "max_qpu_seconds": 5.0, "instance": "mine",
    "mode": "batch", "twirling": True, "dynamical_decoupling": True, "wait": False, "strategy": "gem",
    "heads": "per-task", "lambda_": 3, "fisher": "true", "fisher_samples": 2, "damping": 0.5, "decay": 0.5,
    "memory_size": 3, "sketch_rank": 1, "averaged_readout": True, "calibration": "2020-01-01-absent",
    "max_resource_units": 1.0, "account": "work", "rep_delay": 1e-4, "private": True, "resend": True,
    "circuits": 3, "crop": True, "copies": 2,
    "gradient_shots": 3, "tested_samples": 2, "approximate_noise": True, "hidden": "3,2", "strength": 0.5,
    "sketch_gaussians": 1, "assume_unseen": True,
}  # fmt: skip
TINY = {"steps": 2}
LAYERED = TINY | {"layers": 1}
IMAGES = LAYERED | {"image_size": 4}
SCENARIOS = {
    "images": ("images.npz", IMAGES),
    "colour": ("colour.npz", IMAGES),
    "a table": ("table.csv", LAYERED),
    "states": ("states.npz", LAYERED),
    "split data": (make_blob_dataset(per_class=20), IMAGES),
    "mlp": ("images.npz", TINY | {"model": "mlp"}),
    "own circuit": ("images.npz", TINY | {"model": "own.qpy"}),
    "born": ("images.npz", IMAGES | {"link": "born"}),
    "shots": ("images.npz", IMAGES | {"shots": 20}),
    "parameter shift": ("images.npz", IMAGES | {"gradient": "parameter-shift"}),
    "readout error": ("images.npz", IMAGES | {"noise": "readout=0.1"}),
    "gate noise": ("images.npz", IMAGES | {"noise": "damping=0.1"}),
    "a device": ("images.npz", LAYERED | {"image_size": 2, "device": "fake_manila"}),
    "fine-tuning": ("more.npz", {"start": "start"}),
}
for strategy in ("none", "ewc", "ewc-full", "ewc-online", "si", "lwf", "sketch", "replay", "joint"):
    SCENARIOS[strategy] = (["images.npz", "more.npz"], IMAGES | {"strategy": strategy})
# Only a large class gets several Gaussians.
SCENARIOS["sketch"] = (["large.npz", "more.npz"], SCENARIOS["sketch"][1])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, blank_plots):
    monkeypatch.chdir(tmp_path)
    blob_options_by_name = {
        "images": {},
        "more": {},
        "colour": {"shape": (4, 4, 3)},
        "states": {"shape": (8,), "complex_states": True},
    }
    for seed, (name, blob_options) in enumerate(blob_options_by_name.items()):
        x, y = make_blobs(seed, per_class=20, spread=1, **blob_options)
        np.savez(f"{name}.npz", x=x, y=y)
    np.savez("large.npz", **dict(zip("xy", make_blobs(9, per_class=200, spread=1), strict=True)))
    x, y = make_blobs(shape=(5,), per_class=20)
    np.savetxt(
        "table.csv", np.column_stack([x, np.arange(40) % 2, y]), "%g", ",", header="p,q,r,s,t,b,label", comments=""
    )
    with Path("own.qpy").open("wb") as file:
        qpy.dump(real_amplitudes(4, reps=1), file)
    qcl.train("images.npz", out="start", **IMAGES)


def test_other_values_cover_every_setting():
    assert set(OTHER_VALUES) == {name for name, rule in RULES.items() if len(rule.choices) != 1}


def serialize_outputs(run):
    results = {name: value for name, value in run.results().items() if name != "identity"}
    return repr([run.parameters.tolist(), results, run.history_rows(), list_run_files(run), run.state.memory])


def find_ineffective_options(execute, baseline, settings, names):
    """Return the `names` whose value in `OTHER_VALUES` is accepted and leaves the result equal to `baseline`."""
    ineffective_options = []
    for name in names:
        try:
            if execute(settings | {name: OTHER_VALUES[name]}) == baseline:
                ineffective_options.append(name)
        except qcl.QclError:
            continue
    return ineffective_options


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_train_each_option_has_an_effect_or_is_rejected(scenario):
    data, settings = SCENARIOS[scenario]
    train = qcl.train_continual if isinstance(data, list) else qcl.train
    # Engine options are covered by the single-task scenarios, which are faster.
    names = [name for name in OTHER_VALUES if train is qcl.train or name not in ("backend", "device", "noise")]
    baseline = train(data, **settings)
    names = [name for name in names if getattr(baseline.settings, name) != OTHER_VALUES[name]]
    ineffective_options = find_ineffective_options(
        lambda options: serialize_outputs(train(data, **options)), serialize_outputs(baseline), settings, names
    )
    assert not ineffective_options


@pytest.mark.parametrize("scenario", ["images", "a table", "a device", "fine-tuning", "ewc-full"])
def test_train_changed_setting_does_not_return_the_stored_run(scenario):
    data, settings = SCENARIOS[scenario]
    train = partial(qcl.train_continual if isinstance(data, list) else qcl.train, data, out="stored")
    stored_settings = train(**settings).settings
    names = [
        name
        for name in OTHER_VALUES
        if not RULES[name].incidental and getattr(stored_settings, name) != OTHER_VALUES[name]
    ]
    assert not find_ineffective_options(lambda options: bool(train(**options)), True, settings, names)


@pytest.mark.parametrize("name", ["label_column", "train_size", "validation_size", "test_size"])
def test_train_explicit_split_option_differs_from_the_default_run(name):
    qcl.train("table.csv", out="stored", **LAYERED, **{name: {**OTHER_VALUES, "test_size": 6}[name]})
    with pytest.raises(qcl.QclError, match="different run"):
        qcl.train("table.csv", out="stored", **LAYERED)


@pytest.mark.parametrize("scenario", ["images", "mlp", "shots", "readout error", "gate noise", "a device"])
def test_predict_each_option_has_an_effect_or_is_rejected(scenario):
    data, settings = SCENARIOS[scenario]
    run = qcl.train(data, **settings)

    def predict_with_options(options):
        predictions = qcl.predict(run, run.tasks[0].test.x, **options)
        return predictions.probabilities.tolist(), predictions.notes

    names = [
        name for name in list_setting_names(EvaluationSettings) if getattr(run.settings, name) != OTHER_VALUES[name]
    ]
    assert not find_ineffective_options(predict_with_options, predict_with_options({}), {}, [*names, "channel_order"])


@pytest.mark.parametrize(
    ("line", "applies_to"),
    [
        ("train --twirling", "--backend ibm"),
        ("train --price 3", "--backend ibm"),
        ("train --model mlp --layers 2", "built-in circuits"),
        ("continual --strategy sketch --lambda 3", "ewc"),
        ("continual --strategy sketch --strategy none --memory-size 3", "replay"),
        ("evaluate start --seed 1", "shots"),
        ("evaluate start --zne", "noise on gates"),
        ("noise start --vary readout --noise damping=0.1", "none of the levels"),
        ("noise start --vary readout --zne", "none of the levels"),
        ("transpile --data states.npz --image-size 4", "images"),
        ("transpile start --loader exact --loader-cnots 3", "shallow loader"),
        ("sweep grid.toml", "--backend ibm"),
    ],
)
def test_inapplicable_option_error_names_where_it_applies(line, applies_to, command):
    Path("grid.toml").write_text('data = "images.npz"\n[grid]\ntwirling = [false, true]')
    assert applies_to in command(line, 2).stderr


def test_help_lists_each_setting_with_type_and_description(command):
    import inspect
    import pydoc

    python_help, usage = (
        pydoc.render_doc(qcl.train_continual),
        command("continual --help").stdout + command("train --help").stdout,
    )
    assert "learning_rate (float): The first step's." in python_help
    assert set(RULES) <= set(inspect.signature(qcl.train_continual).parameters)
    assert all(f"{name} (" in python_help and format_flag(name) in usage for name in OTHER_VALUES)
