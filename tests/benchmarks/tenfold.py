"""Each feature at its usual size and at ten times that, through the command and through Python.

python -m tests.benchmarks.tenfold [WORD...]     (needs data in QCL_DATA_DIR; the words pick rows)

Every measurement is a new process with no loader fitted, so its time includes the imports.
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

from tests.benchmarks.timing import print_table

QCL = str(Path(sys.executable).with_name("qcl"))
FEZ = "--device fake_fez"
SPLITS = "--test-size 200 --validation-size 100 --train-size {n}"
RUNS = {
    "plain": "--data mnist:2,8",
    "noisy": f"--data mnist:2,8 {FEZ} --train-size 200 --steps 50 --validation-size 0 --test-size 2000",
    "wide": f"--data mnist {FEZ} --train-size 500 --steps 200 --validation-size 0 --test-size 2000",
    "line": "--data mnist:2,8 --image-size 8 --layers 4 --topology line --loader shallow --train-size 300",
}
ROWS = "import numpy as np; x = np.random.default_rng(0).random(({n}, 8)); y = (x.sum(axis=1) > 4).astype(int); "
# What is timed, its usual size, and its command or script.
JOBS = [
    ("`train`, steps", 300, "train --data mnist:2,8 --steps {n}"),
    ("`train`, images in folders", 1000, "train --data images-{n}"),
    ("`train`, rows of a table", 10_000, "train --data rows-{n}.csv"),
    ("`train --encoding angle`, steps", 300, "train --data mnist-5k:2,8 --encoding angle --steps {n}"),
    ("`train --baselines`, images", 1000, "train --data mnist:2,8 --baselines --early-stopping --train-size {n}"),
    ("`train --circuits`", 4, "train --data mnist-5k --image-size 8 --steps 500 --circuits {n}"),
    ("`train --device`, images", 700, f"train --data mnist:2,8 {FEZ} {SPLITS}"),
    ("The same, wide", 2000, f"train --data mnist {FEZ} --steps 500 {SPLITS}"),
    ("`continual`, tasks", 3, "continual {tasks}"),
    ("The same with `sketch`", 3, "continual --strategy sketch --steps 100 {tasks}"),
    ("`continual` on a simulated budget, seconds", 600, f"continual {FEZ} --max-qpu-seconds {{n}}"),
    ("`evaluate` under a device's noise, images", 200, "evaluate noisy --test-size {n}"),
    ("The same on 14 copies", 200, "evaluate noisy --copies 14 --test-size {n}"),
    ("The same, wide with adaptive shots", 200, "evaluate wide --shots adaptive:500 --test-size {n}"),
    ("The same, planned for IBM", 200, "evaluate noisy --backend ibm --dry-run --test-size {n}"),
    ("`predict`, images in folders", 1000, "predict plain images-{n}"),
    ("`transpile`, layers", 7, "transpile --model hea --layers {n}"),
    ("`noise`, images", 100, "noise line --test-size {n}"),
    ("`sweep`, cells", 6, "sweep grid.toml --seeds {n}"),
    ("`QuantumClassifier`, rows", 10_000, ROWS + "qcl.QuantumClassifier().fit(x, y).predict(x)"),
    (
        "`EstimatorQNN.backward`, rows",
        1000,
        ROWS + "from qiskit.circuit.library import real_amplitudes as a, zz_feature_map as z; f, a = z(8), a(8); "
        "qcl.EstimatorQNN(circuit=f.compose(a), input_params=f.parameters, weight_params=a.parameters)"
        ".backward(x, np.ones(32))",
    ),
]  # fmt: skip


def make_inputs():
    data = np.load(Path(os.environ["QCL_DATA_DIR"]) / "mnist.npz")
    images, labels = data["x_train"], data["y_train"] % 2
    for count in (1000, 10_000):
        for number in range(count):
            path = Path(f"images-{count}/{labels[number]}/{number}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(images[number]).save(path)
        rows = np.random.default_rng(0).normal(size=(10 * count, 30))
        header = ",".join(f"c{column}" for column in range(30)) + ",label"
        np.savetxt(f"rows-{10 * count}.csv", np.c_[rows, rows.sum(axis=1) > 0], "%.5g", ",", header=header, comments="")
    Path("grid.toml").write_text('data = "mnist-5k:2,8"\n[grid]\nmodel = ["hea"]')
    for name, options in RUNS.items():
        measure_job(f"train {options} --out {name}", 0)


def measure_job(job, size):
    """Run `job` at `size` in a new process; return its seconds and the peak MiB of its largest process."""
    tasks = " ".join(f"--task permuted-mnist-5k@{number}:2,8" for number in range(size if "tasks" in job else 0))
    text = job.format(n=size, tasks=tasks)
    command = [sys.executable, "-c", f"import qiskit_qcl as qcl; {text}"] if "qcl." in job else [QCL, *text.split()]
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | {"QCL_CACHE_DIR": cache})
        _, process.returncode, usage = os.wait4(process.pid, 0)
        log.seek(0)
        assert not process.returncode, log.read().decode()
    return f"{time.perf_counter() - start:.1f}", usage.ru_maxrss // 1024


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        make_inputs()
        selected_jobs = [job for job in JOBS if any(word in job[0] for word in sys.argv[1:] or [""])]
        rows = (
            (name, f"{size:,}", *measure_job(job, size), *measure_job(job, 10 * size))
            for name, size, job in selected_jobs
        )
        print_table(["Job, and what grows", "Usual size", "Seconds", "MiB", "Tenfold: seconds", "MiB"], rows)
