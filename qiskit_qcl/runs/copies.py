"""Each copy on a device against its prediction. No calibration holds crosstalk, so this is how to see it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from qiskit_qcl.simulators.primitives import ReplicaValues

# A copy is far off if what shot noise cannot explain is significant, is large beside the predicted values, and is
# well above that of the typical copy.
_STANDARD_ERRORS, _SHARE_OF_THE_VALUES, _TIMES_THE_MEDIAN = 5, 0.25, 2


def compare_copies(found: Sequence[ReplicaValues], expected: Sequence[ReplicaValues]) -> dict[str, Any]:
    """Ready for JSON, and empty without several copies and their prediction. Copies are numbered from 1."""
    # Reused samples, and a measurement basis that has dropped a copy, have no values by copy.
    if not found or len(found) != len(expected):
        return {}
    values_by_layout = defaultdict(list)
    for measured, predicted in zip(found, expected, strict=True):
        values_by_layout[measured.qubits].append(
            np.reshape([measured.values, predicted.values, measured.variances], (3, -1))
        )
    rows = [
        {"qubits": list(qubits), **_compute_gap_metrics(*np.hstack(parts))}
        for qubits, parts in values_by_layout.items()
    ]
    typical = np.quantile([row["unexplained"] for row in rows], 0.5, method="lower")
    far_off = [
        number
        for number, row in enumerate(rows, 1)
        if row.pop("significant")
        and row["unexplained"] > max(_SHARE_OF_THE_VALUES * row["predicted"], _TIMES_THE_MEDIAN * typical)
    ]
    return {"by_copy": rows, "far_off_copies": far_off}


def _compute_gap_metrics(measured: np.ndarray, predicted: np.ndarray, variances: np.ndarray) -> dict[str, Any]:
    """Root mean squares, and the slope of measured against predicted values."""
    gap, noise = np.mean((measured - predicted) ** 2), variances.mean()
    return {
        "measured": float(np.sqrt(np.mean(measured**2))),
        "predicted": float(np.sqrt(np.mean(predicted**2))),
        "slope": float(measured @ predicted / max(predicted @ predicted, 1e-30)),
        "gap": float(np.sqrt(gap)),
        "shot_error": float(np.sqrt(noise)),
        "unexplained": float(np.sqrt(max(0, gap - noise))),
        "significant": bool(gap - noise > _STANDARD_ERRORS * noise * np.sqrt(2 / len(measured))),
    }
