"""Rejects assignments to a network or a layer that its engine would ignore."""

import reprlib
from typing import Any

from qiskit_qcl.engines.resolution import ENGINE_SETTINGS
from qiskit_qcl.errors import UsageError

_READ_ONLY_NAMES = frozenset(ENGINE_SETTINGS) | {
    # The other arguments of `make_engine`.
    "ansatz", "flips", "ledger", "noise_model",
    # Those of the constructors, and what they derive from them.
    "encoder", "in_features", "initial_weights", "logit_scale", "num_virtual_qubits", "out_features", "output",
    # Those of qiskit-machine-learning's networks.
    "default_precision", "estimator", "interpret", "pass_manager", "sampler",
}  # fmt: skip


class ReadOnlySettings:
    """A mixin for objects whose settings are fixed once they have an `engine`."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _READ_ONLY_NAMES and "engine" in vars(self):
            class_name = type(self).__name__
            raise UsageError(
                f"assigning {name} = {reprlib.repr(value)} would not change the engine of this {class_name}; "
                f"create a new {class_name}, whose arguments select the circuit, backend, device, noise_model, "
                "shots and gradient"
            )
        super().__setattr__(name, value)
