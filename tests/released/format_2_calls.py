"""The Python calls that wrote the format-2 runs and ledgers for which no `qcl` command exists.

The tests repeat them, so the arguments must not change.
"""

from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error

import qiskit_qcl as qcl
from tests.released.custom_strategy import Anchor

TASKS = ["digits-28.npz", "digits-14.npz"]
ANCHOR_STRENGTH = 0.5


def train_with_noise_model(run_directory):
    noise_model = NoiseModel()
    noise_model.add_all_qubit_quantum_error(depolarizing_error(0.02, 2), ["cx", "cz"])
    noise_model.add_all_qubit_readout_error(ReadoutError([[0.98, 0.02], [0.05, 0.95]]))
    return qcl.train(TASKS[0], noise_model=noise_model, image_size=2, layers=2, steps=10, out=run_directory)


def train_with_custom_strategy(run_directory):
    strategy = Anchor(ANCHOR_STRENGTH)
    return qcl.train_continual(TASKS, strategy=strategy, image_size=4, layers=2, steps=10, out=run_directory)


def train_with_custom_strategy_on_ibm(run_directory):
    return qcl.train_continual(
        TASKS,
        strategy=Anchor(ANCHOR_STRENGTH),
        image_size=2,
        layers=1,
        loader="exact",
        copies=1,
        steps=2,
        batch_size=2,
        shots=32,
        gradient="spsa",
        test_size=2,
        backend="ibm",
        device="ibm_manila",
        max_qpu_seconds=100,
        wait=False,
        out=run_directory,
    )


def evaluate_with_ledger(ledger_directory):
    return qcl.evaluate(
        "device", backend="ibm", device="ibm_manila", shots=64, test_size=6, max_qpu_seconds=50, ledger=ledger_directory
    )
