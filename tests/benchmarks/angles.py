"""The figures for encodings in docs/accuracy.md, and for other frameworks in docs/speed.md.

python -m tests.benchmarks.angles [tables] [device] [script] [layer]
"""

import re
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from qiskit.circuit.library import real_amplitudes, z_feature_map, zz_feature_map
from sklearn.datasets import load_breast_cancer, load_iris, load_wine, make_moons
from sklearn.model_selection import StratifiedKFold, cross_val_score

import qiskit_qcl as qcl
from qiskit_qcl.circuits.ansatz import build_z_products
from tests.benchmarks.feature_maps import BATCH, ZZ, create_reuploading, create_zz
from tests.benchmarks.timing import measure_best_time, print_table

SEEDS, DEVICE = range(5), "fake_fez"


def format_mean_and_deviation(values):
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}"


def benchmark_tables():
    sets = {"Wine": load_wine, "Breast cancer": load_breast_cancer, "Iris": load_iris}
    sets = {name: load(return_X_y=True) for name, load in sets.items()}
    sets["Two moons, noise 0.1"] = make_moons(500, noise=0.1, random_state=0)

    def compute_accuracy(data, encoding, seed):
        folds = StratifiedKFold(5, shuffle=True, random_state=seed)
        return cross_val_score(qcl.QuantumClassifier(encoding=encoding, random_state=seed), *data, cv=folds).mean()

    kinds = "amplitude", "angle"
    rows = (
        (name, *(format_mean_and_deviation([compute_accuracy(data, kind, s) for s in SEEDS]) for kind in kinds))
        for name, data in sets.items()
    )
    print_table(["Data", *kinds], rows)


def benchmark_device():
    def build_custom_settings(feature_map):
        circuit = feature_map.compose(real_amplitudes(4, entanglement="pairwise", reps=4))
        return {"model": qcl.Ansatz(circuit, build_z_products(4, [(1,), (2,), (0,)]), feature_map.parameters)}

    models = {
        "Amplitudes": {"model": "hea"},
        "`--encoding angle`": {"encoding": "angle"},
        "`z_feature_map`": build_custom_settings(z_feature_map(4, reps=1)),
        "`zz_feature_map`": build_custom_settings(zz_feature_map(4)),
    }

    def build_row(name, settings):
        sizes = {"test_size": 50, "validation_size": 0, "circuits": 1}
        runs = [qcl.train(load_iris(return_X_y=True), device=DEVICE, seed=s, **sizes, **settings) for s in SEEDS]
        noisy = [qcl.evaluate(run) for run in runs]
        ideal = [qcl.evaluate(run, device="none")["test_accuracy"] for run in runs]
        with tempfile.TemporaryDirectory() as directory:
            (report,) = qcl.transpile_run(runs[0], out=directory, exports=False)
        metrics = ideal, *([results[key] for results in noisy] for key in ("test_accuracy", "signal_retained"))
        return (
            name,
            report["qubits"],
            report["parameters"],
            report["two_qubit_gates"],
            *map(format_mean_and_deviation, metrics),
        )

    header = ["Encoding", "Qubits", "Weights", "Two-qubit gates", "Without noise", "With noise", "Signal retained"]
    print_table(header, (build_row(*item) for item in models.items()))


def benchmark_script():
    page = (Path(__file__).parents[2] / "docs/python.md").read_text(encoding="utf-8")
    after = next(code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "import EstimatorQNN" in code)
    before = after.replace("from qiskit_qcl import", "from qiskit_machine_learning.neural_networks import")

    def build_row(name, code):
        start, names = time.perf_counter(), {"print": lambda *_: None}
        exec(code, names)
        return name, f"{time.perf_counter() - start:.3g}", names["classifier"].score(names["x"], names["y"])

    build_row("Imports and kernels", after)
    print_table(["Script", "Seconds", "Accuracy"], [build_row("Before", before), build_row("After", after)])


def benchmark_layer():
    import torch

    def build_row(name, ansatz):
        engine, module = qcl.make_engine(ansatz), qcl.QuantumLayer(ansatz).double()
        x = torch.nn.functional.normalize(torch.rand(BATCH, module.in_features, dtype=torch.float64))
        weights, tracked = torch.ones(BATCH, module.out_features, dtype=torch.float64), x.clone().requires_grad_()
        arguments = x.numpy(), module.weight.detach().numpy(), weights.numpy()

        def step(x):
            return torch.autograd.grad(
                module(x), [tensor for tensor in (x, module.weight) if tensor.requires_grad], weights
            )

        functions = (
            partial(engine.gradient, *arguments),
            partial(step, x),
            partial(engine.input_gradient, *arguments),
            partial(step, tracked),
        )
        engine_seconds, layer_seconds, engine_input_seconds, layer_input_seconds = (
            measure_best_time(function, 0.5)[1] for function in functions
        )
        ratios = f"{layer_seconds / engine_seconds:.2f}", f"{layer_input_seconds / engine_input_seconds:.2f}"
        return name, ansatz.num_qubits, f"{1000 * engine_seconds:.3g}", f"{1000 * layer_seconds:.3g}", *ratios

    builders = {
        "`hea`": qcl.hardware_efficient,
        ZZ.name: lambda n: create_zz(n)[0],
        "Re-uploading": lambda n: create_reuploading(n)[0],
    }
    rows = (build_row(name, build(qubits)) for name, build in builders.items() for qubits in (8, 12, 16))
    print_table(["Circuit", "Qubits", "Engine, ms", "Layer, ms", "Ratio", "With input gradients"], rows)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["tables", "device", "script", "layer"]:
        globals()[f"benchmark_{name}"]()
