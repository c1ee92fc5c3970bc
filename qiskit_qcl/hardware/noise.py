"""The parser of `--noise`. It does not import Qiskit, so that options can be validated quickly."""

import math
from dataclasses import dataclass

from qiskit_qcl.errors import UsageError

NOISE_RANGES = {
    "depolarizing": (0.0, 1.0),
    "damping": (0.0, 1.0),
    "thermal": (0.0, 1.0),
    "readout": (0.0, 0.5),
    "coherent": (-math.pi, math.pi),
    "scale": (0.0, 1000.0),
}


@dataclass(frozen=True)
class Noise:
    """Noise levels per two-qubit gate. A single-qubit pulse (sx, x) gets a tenth of each, and rz gets none."""

    depolarizing: float = 0.0
    """The probability that the gate's qubits are left maximally mixed."""
    damping: float = 0.0
    """The probability that each of the gate's qubits decays from 1 to 0."""
    thermal: float = 0.0
    """The gate's duration over T1, with T2 = T1."""
    readout: float = 0.0
    """The probability that a bit is misread."""
    coherent: float = 0.0
    """A coherent error in radians: about ZZ after a two-qubit gate, about X after a pulse."""
    scale: float | None = None
    """A factor on a device's gate errors, readout errors and decay rates."""


def parse_noise(text: str) -> Noise:
    """Parse text such as `depolarizing=0.003,readout=0.01`.

    Returns:
        The levels, with defaults for the omitted kinds.

    Raises:
        UsageError: If a kind is unknown or repeated, or its value is not a number within `NOISE_RANGES`.
    """
    values: dict[str, float] = {}
    for item in text.split(","):
        kind, _, number = (part.strip() for part in item.partition("="))
        if kind not in NOISE_RANGES:
            raise UsageError(f"unknown noise {kind!r}; choose from {', '.join(NOISE_RANGES)}")
        if kind in values:
            raise UsageError(f"noise {kind} is given twice in {text!r}")
        try:
            values[kind] = float(number)
        except ValueError:
            raise UsageError(f"noise {kind} needs a number, as in {kind}=0.01, not {number!r}") from None
        min_value, max_value = NOISE_RANGES[kind]
        if not min_value <= values[kind] <= max_value:
            raise UsageError(f"noise {kind} must be between {min_value:g} and {max_value:g}, not {number}")
    return Noise(**values)
