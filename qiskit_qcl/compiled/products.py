"""Matrix products whose rounding of a row depends neither on the batch nor on the number of threads."""

from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from qiskit_qcl.compiled.kernels import kernel

_MAX_SINGLE_THREADED_ROW_LENGTH = 8192
_get_threadpool_controller = cache(ThreadpoolController)


def compute_squared_norms(rows: np.ndarray) -> np.ndarray:
    """Return the squared norm of each row.

    BLAS is limited to one thread, because its other threads would keep spinning on the cores that the next kernel
    needs.
    """
    if rows.shape[1] <= _MAX_SINGLE_THREADED_ROW_LENGTH:
        return np.vecdot(rows, rows).real
    with _get_threadpool_controller().limit(limits=1, user_api="blas"):
        return np.vecdot(rows, rows).real


@kernel
def compute_inner_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return `left @ right.T`."""
    result = np.empty((len(left), len(right)))
    for i in range(len(left)):
        for j in range(len(right)):
            product = 0.0
            for k in range(left.shape[1]):
                product += left[i, k] * right[j, k]
            result[i, j] = product
    return result


@kernel
def compute_weighted_sums(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `weights @ rows`."""
    result = np.zeros((len(weights), rows.shape[1]))
    for i in range(len(weights)):
        for j in range(len(rows)):
            weight = weights[i, j]
            for k in range(rows.shape[1]):
                result[i, k] += weight * rows[j, k]
    return result
