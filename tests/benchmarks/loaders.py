"""The shallow loader's infidelity and speed on test images, and the speed of encoding.

python -m tests.benchmarks.loaders [--data mnist] [--images 192]
"""

import time

import click
import numpy as np

from qiskit_qcl.compiled.kernels import get_thread_count
from qiskit_qcl.data.sources import load
from qiskit_qcl.encoding.amplitudes import Encoder
from qiskit_qcl.encoding.loaders import make_loader

CASES = [
    *[(16, "none", cnots) for cnots in (28, 42, 56, 84)],
    (16, "left-right", 42),
    *[(32, symmetry, cnots) for symmetry in ("none", "left-right") for cnots in (67, 100)],
]


def time_call(function, argument):
    start = time.perf_counter()
    result = function(argument)
    return result, time.perf_counter() - start


def build_shallow_row(images, side, symmetry, cnots):
    infidelities, seconds = [], []
    for order, fit in (("rows", "halving"), ("line", "halving"), ("line", "exhaustive")):
        encoder = Encoder((side, side), symmetry, order)
        loader = make_loader("shallow", encoder.num_qubits, flips=encoder.flips, cnots=cnots, fit=fit)
        loader.angles(np.eye(1, 2**encoder.num_qubits))  # The warm starts are fitted once, and then kept on disk.
        values, elapsed = time_call(loader.infidelity, encoder(images))
        infidelities.append(f"{values.mean():.4f}")
        seconds.append(f"{1000 * elapsed / len(images):.1f}")
    cells = [f"{side}x{side}", symmetry, cnots, *infidelities, *seconds[1:]]
    return f"| {' | '.join(map(str, cells))} |"


@click.command()
@click.option("--data", default="mnist-5k")
@click.option("--images", "count", default=192)
def main(data, count):
    images = load(data).test.subset(count).x
    for name in ("exact", "shallow"):
        make_loader(name, 2).angles(np.eye(4))  # Compiles the kernels.

    print(f"{count} test images of {data}, {get_thread_count()} threads\n")
    print("| Image | Symmetry | CNOTs | `rows` | `line` | `line`, exhaustive | ms per image | ms, exhaustive |")
    print("|---" * 8 + "|")
    for case in CASES:
        print(build_shallow_row(images, *case), flush=True)

    print("\n| Image | Encoding 60,000 images, s | Encoding 32, ms | Exact loader's angles, ms per image |")
    print("|---" * 4 + "|")
    large_batch = np.resize(images, (60_000, *images.shape[1:]))
    for side in (16, 28, 32):
        encoder = Encoder((side, side))
        large_batch_seconds, batch = (
            min(time_call(encoder, large_batch[:size])[1] for _ in range(3)) for size in (len(large_batch), 32)
        )
        exact = time_call(make_loader("exact", encoder.num_qubits).angles, encoder(images))[1] / count
        print(f"| {side}x{side} | {large_batch_seconds:.2f} | {batch * 1e3:.2f} | {exact * 1e3:.3f} |")


if __name__ == "__main__":
    main()
