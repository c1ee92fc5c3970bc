"""What users call, timed through the command line and through Python, each beside a stated baseline.

python -m tests.benchmarks.interfaces     (needs the peers of tests.benchmarks.step, and data in QCL_DATA_DIR)
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image
from qiskit import QuantumCircuit, transpile
from qiskit.quantum_info import Statevector

import qiskit_qcl as qcl
from qiskit_qcl.continual.fisher import estimate_fisher_information
from qiskit_qcl.data.sources import load
from qiskit_qcl.encoding.loaders import make_loader
from qiskit_qcl.hardware.devices import load_device
from tests.benchmarks.step import PEERS, WORKLOADS, time_best_peer_step
from tests.benchmarks.timing import measure_best_time, print_table

QCL = str(Path(sys.executable).with_name("qcl"))


def time_once(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_repeatedly(function):
    return measure_best_time(function, 0.3, 1)[1]


def create_cli_call(text, **environment):
    return lambda: subprocess.run([QCL, *text.split()], check=True, capture_output=True, env=os.environ | environment)


def time_python_script(code):
    return time_repeatedly(lambda: subprocess.run([sys.executable, "-c", code], check=True))


def build_preparation_circuit(state):
    circuit = QuantumCircuit(len(state).bit_length() - 1)
    circuit.prepare_state(state)
    return circuit


def iter_measurements(hea_step, reqnn_step):
    """Yield (job, our seconds, baseline, baseline seconds) for each measurement."""
    importing = "`import qiskit`", time_python_script("import qiskit")
    yield "`qcl --help`", time_repeatedly(create_cli_call("--help")), *importing
    demo = "continual --strategy ewc --strategy none --overwrite"
    cold, warm = time_once(create_cli_call(demo, NUMBA_CACHE_DIR="kernels")), time_repeatedly(create_cli_call(demo))
    yield "Compiling the kernels, once", cold - warm, "", None
    yield "`make demo`", warm, "its 1800 steps in the best peer", 1800 * hea_step

    train = "train --data mnist:2,8 --out digits --overwrite"
    yield (
        "`qcl train`, `hea`, 300 steps",
        time_repeatedly(create_cli_call(train)),
        "the steps in the best peer",
        300 * hea_step,
    )
    sizes = {"train_size": 20_000, "validation_size": 0, "test_size": 10, "curve_points": 0}
    reqnn_baseline = "the 1562 steps in the best peer", 1562 * reqnn_step
    yield (
        "`qcl train`, `reqnn`, CIFAR-10",
        time_repeatedly(create_cli_call("train --data cifar10 --model reqnn --overwrite")),
        *reqnn_baseline,
    )
    yield (
        "`qcl.train`, the same without evaluation",
        time_repeatedly(lambda: qcl.train("cifar10", model="reqnn", **sizes)),
        *reqnn_baseline,
    )

    archive = Path(os.environ["QCL_DATA_DIR"]) / "mnist.npz"
    images, encoder = np.load(archive)["x_train"], qcl.Encoder((16, 16))
    yield (
        "Loading 70,000 images",
        time_repeatedly(lambda: load(str(archive))),
        "`numpy.load`",
        time_repeatedly(lambda: dict(np.load(archive))),
    )

    def with_pillow():
        small = np.array([Image.fromarray(image).resize((16, 16), Image.BOX) for image in images], float).reshape(
            -1, 256
        )
        return small / np.linalg.norm(small, axis=1, keepdims=True)

    yield (
        "Encoding 60,000 images",
        time_repeatedly(lambda: encoder(images)),
        "Pillow and NumPy",
        time_repeatedly(with_pillow),
    )

    run, states = qcl.load_run("digits"), encoder(images[:20])
    model, bound = run.model(), run.ansatz.circuit.assign_parameters(run.parameters)
    cache, head = model.cache(images[:1000], encoder), run.heads.head(0, 0)
    fisher = time_repeatedly(
        lambda: estimate_fisher_information(model, cache, run.parameters, head, np.arange(1000) % 2)[0]
    )
    yield "Fisher information, 1000 samples", fisher, "their gradients in the best peer", 1000 / 32 * hea_step

    seconds_per_sample = (
        time_repeatedly(
            lambda: [Statevector(s).evolve(bound).expectation_value(run.ansatz.observables[0]) for s in states]
        )
        / 20
    )
    Image.fromarray(images[0]).save("one.png")
    np.save("many.npy", images[:10_000])
    tested, by_qiskit = len(run.tasks[0].test), "Qiskit's `Statevector`"
    yield (
        f"`qcl evaluate`, {tested} images",
        time_repeatedly(create_cli_call("evaluate digits")),
        by_qiskit,
        tested * seconds_per_sample,
    )
    yield "`qcl predict`, one image", time_repeatedly(create_cli_call("predict digits one.png")), *importing
    yield (
        "`qcl predict`, 10,000",
        time_repeatedly(create_cli_call("predict digits many.npy")),
        by_qiskit,
        10_000 * seconds_per_sample,
    )
    yield (
        "`qcl.predict`, one image",
        time_repeatedly(lambda: qcl.predict(run, images[:1])),
        by_qiskit,
        seconds_per_sample,
    )
    yield (
        "`qcl.predict`, 10,000",
        time_repeatedly(lambda: qcl.predict(run, images[:10_000])),
        by_qiskit,
        10_000 * seconds_per_sample,
    )

    loader, on_line = make_loader("shallow", 8, cnots=56), qcl.Encoder((16, 16), order="line")(images[:220])
    loader.angles(on_line[200:])
    backend = load_device("fake_fez").backend
    routed = (
        time_repeatedly(
            lambda: [
                transpile(build_preparation_circuit(s), backend, optimization_level=1, seed_transpiler=0)
                for s in states
            ]
        )
        / 20
    )
    yield (
        "Fitting 200 loaders of 56 CNOTs",
        time_once(lambda: loader.angles(on_line[:200])),
        "transpiling `StatePreparation`",
        200 * routed,
    )
    fake_fez = (
        "loading `FakeFez`",
        time_python_script("from qiskit_ibm_runtime.fake_provider import FakeFez; FakeFez().target"),
    )
    yield "`qcl transpile`, with its report", time_repeatedly(create_cli_call("transpile --model hea")), *fake_fez
    noisy = "train --data mnist-5k:2,8 --device fake_fez --out noisy --overwrite"
    yield "`qcl train --device fake_fez`", time_repeatedly(create_cli_call(noisy)), "", None
    yield (
        "`qcl evaluate --backend aer`, that run",
        time_repeatedly(create_cli_call("evaluate noisy --backend aer")),
        "",
        None,
    )
    yield (
        "Planning its evaluation on IBM",
        time_repeatedly(create_cli_call("evaluate noisy --backend ibm --dry-run")),
        *fake_fez,
    )


def measure_scaling(name, copies, settings):
    """Train one epoch on `copies` copies of a data set in a new process; return its size, seconds and peak MiB."""
    arrays = np.load(Path(os.environ["QCL_DATA_DIR"]) / f"{name}.npz")
    x, y = np.concatenate([arrays["x_train"]] * copies), np.tile(arrays["y_train"], copies)
    np.savez("copies.npz", x=x, y=y)
    code = (
        "import pathlib, qiskit_qcl as qcl;"
        f"qcl.train('copies.npz', steps={len(y) // 32}, test_size=100, {settings});"
        "print(pathlib.Path('/proc/self/status').read_text().split('VmHWM:')[1].split()[0])"
    )
    start = time.perf_counter()
    peak = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    return name, f"{len(y):,}", x.nbytes // 2**20, f"{time.perf_counter() - start:.1f}", int(peak) // 1024


if __name__ == "__main__":
    hea, _, reqnn = WORKLOADS["papers"]
    peers = [peer for peer in PEERS if peer != "lightning_core"]
    steps = [min(time_best_peer_step(peer, workload) for peer in peers) for workload in (hea, reqnn)]
    print(f"reqnn's 1562 steps in Lightning's C++ core: {1562 * time_best_peer_step('lightning_core', reqnn):.0f} s\n")
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        rows = (
            (
                job,
                f"{ours:.2g}" if ours < 10 else f"{ours:.0f}",
                baseline,
                *([f"{base:.3g}", f"{base / ours:.3g}x"] if base else ["", ""]),
            )
            for job, ours, baseline, base in iter_measurements(*steps)
        )
        print_table(["Job", "Seconds", "Baseline", "Seconds", "Ratio"], rows)
        print()
        cases = [("mnist", 1, ""), ("mnist", 10, ""), *(("cifar10", n, "model='generic', layers=2") for n in (1, 4))]
        print_table(["Data", "Images", "Their MiB", "Seconds", "Peak MiB"], (measure_scaling(*case) for case in cases))
