"""Data sets that train in milliseconds."""

import numpy as np

import qiskit_qcl as qcl
from qiskit_qcl.data.splits import split_samples
from qiskit_qcl.registry import MODELS, STRATEGIES
from qiskit_qcl.settings.rules import Scope
from qiskit_qcl.settings.values import find_out_of_scope

BUILDERS = {"hea": qcl.hardware_efficient, "qcnn": qcl.qcnn, "generic": qcl.generic, "reqnn": qcl.reqnn}
BUILDERS |= {"reqnn-xx": qcl.reqnn_xx, "hybrid": qcl.reqnn}
QUICK = {"model": "hea", "image_size": 4, "layers": 3, "steps": 30, "batch_size": 16, "learning_rate": 0.05}
QUICK |= {"logit_scale": 10, "start_spread": 1, "curve_points": 2}


def select_applicable_settings(settings, strategy="none"):
    """Return `settings` without the options that do not apply to its model, its link or `strategy`."""
    missing_scopes = {scope for name in STRATEGIES for scope in STRATEGIES.load(name).scopes}
    missing_scopes -= (STRATEGIES.load(strategy) if isinstance(strategy, str) else strategy).scopes
    missing_scopes |= qcl.Family.scopes - MODELS.load(settings.get("model", "hea")).scopes
    missing_scopes |= {Scope.SOFTMAX} if settings.get("link") == "born" else set()
    inapplicable_names = find_out_of_scope(set(Scope) - missing_scopes)
    return {name: value for name, value in settings.items() if name not in inapplicable_names}


def make_blobs(seed=0, classes=2, shape=(4, 4), per_class=40, spread=0.15, complex_states=False):
    """Return (x, y): noisy copies of one random pattern per class, sorted by class."""
    rng = np.random.default_rng(seed)

    def sample_normal(*size):
        return rng.normal(size=size) + (1j * rng.normal(size=size) if complex_states else 0)

    y = np.repeat(np.arange(classes), per_class)
    return sample_normal(classes, *shape)[y] + spread * sample_normal(len(y), *shape), y


def make_blob_dataset(seed=0, classes=2, first_label=0, **blob_options):
    """Return blob samples as a `Dataset` with the default splits."""
    x, y = make_blobs(seed, classes, **blob_options)
    return split_samples(f"blobs {seed}", x, y + first_label)


def write_blob_archive(directory, seed=0, classes=2, labels=None, **blob_options):
    """Write blob samples to blobs-`seed`.npz in `directory`, and return the path as a string."""
    x, y = make_blobs(seed, classes, **blob_options)
    path = directory / f"blobs-{seed}.npz"
    np.savez(path, x=x, y=y if labels is None else np.array(labels)[y])
    return str(path)
