"""What the training loop adds to the engine.

python -m tests.benchmarks.loop     (needs mnist.npz and cifar10.npz in QCL_DATA_DIR)
"""

import numpy as np

import qiskit_qcl as qcl
from qiskit_qcl.training.loop import Loss, run_optimizer
from tests.benchmarks.timing import measure_best_time, print_table


def build_row(data, model_name, steps):
    run = qcl.train(data, model=model_name, steps=0, test_size=10, validation_size=0, curve_points=0)
    model, task, head = run.model(), run.tasks[0], run.heads.head(0, 0)
    options = run.settings.replace(steps=steps)
    cache = model.cache(task.train.x, task.encoder, 100 * steps)
    cache.keep()
    inputs, weights = cache.inputs(np.arange(32)), np.ones((32, model.readout.observables))

    def run_engine_only():
        for _ in range(steps):
            cache.estimator.evaluate(inputs, run.parameters).gradient(weights)

    def run_training_loop():
        loss, moments = Loss(model, cache, task.train.y, head, [0]), np.zeros((2, len(run.parameters)))
        list(run_optimizer(loss, lambda _, gradient, __: gradient, run.parameters.copy(), moments, options))

    engine_seconds, loop_seconds = (
        measure_best_time(function)[1] / steps for function in (run_engine_only, run_training_loop)
    )
    return (
        f"`{model_name}` on `{data}`",
        f"{1000 * engine_seconds:.3g}",
        f"{1000 * loop_seconds:.3g}",
        f"{loop_seconds / engine_seconds - 1:+.0%}",
    )


if __name__ == "__main__":
    cases = [("mnist:2,8", "hea", 300), ("cifar10", "reqnn", 300), ("cifar10", "generic", 20)]
    print_table(["Model", "Engine, ms", "Loop, ms", "Added"], (build_row(*case) for case in cases))
