"""Construction of the loader circuit that prepares amplitudes, and selection of its CNOT budget."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from qiskit_qcl.compiled.bits import count_index_bits
from qiskit_qcl.encoding.base import Loader
from qiskit_qcl.encoding.exact import ExactLoader
from qiskit_qcl.encoding.shallow import ShallowLoader, get_default_cnot_count, get_max_cnot_count
from qiskit_qcl.errors import DataError, UsageError

__all__ = ["LOADERS", "Loader", "cnots_for_infidelity", "make_loader"]

LOADERS = ("exact", "shallow")


def make_loader(
    name: str,
    num_qubits: int,
    *,
    complex_states: bool = False,
    flips: Sequence[int] = (),
    cnots: int | None = None,
    fit: str = "halving",
) -> Loader:
    """Create a loader: a circuit that prepares amplitude-encoded states, and the method that finds their angles.

    Args:
        name: "exact" prepares any state with 2^n - n - 1 CNOTs. "shallow" approximates it with a brick wall on a
            line of qubits, whose angles are fitted to each state.
        num_qubits: From 1 to 16.
        complex_states: Whether the states have complex amplitudes.
        flips: The encoder's `flips`: for each reflection, a bit mask of the qubits that take an X. The shallow
            loader then prepares an image's mirror image as exactly the flipped state.
        cnots: The shallow loader's budget of two-qubit gates, up to 1000 and capped at the exact loader's cost.
            The default is 3n(n - 1)/4.
        fit: How the shallow loader finds its angles, as the setting `loader_fit`.

    Returns:
        The loader.

    Raises:
        UsageError: For an unknown name, a size out of range, or a budget for the exact loader.

    Examples:
        >>> make_loader("exact", 8).cnots, make_loader("shallow", 8).cnots
        (247, 42)
    """
    if name not in LOADERS:
        raise UsageError(f"unknown loader {name!r}; choose from {', '.join(LOADERS)}")
    if name == "shallow":
        return ShallowLoader(num_qubits, complex_states, flips, cnots, fit)
    if cnots is not None:
        raise UsageError(f"cnots={cnots} needs the shallow loader; the exact loader has a fixed CNOT count")
    return ExactLoader(num_qubits, complex_states)


def cnots_for_infidelity(states: ArrayLike, target: float, *, flips: Sequence[int] = ()) -> int:
    """Return the shallow loader's CNOT budget at which the mean infidelity of `states` reaches `target`.

    The search is a bisection, so every state is fitted about eight times: a few dozen states are enough.

    Args:
        states: Unit vectors, of shape (N, 2^n), such as some encoded training images.
        target: The mean of 1 - |<state|prepared>|^2 to reach, between 0 and 1.
        flips: As for `make_loader`.

    Returns:
        The number of CNOTs, for `make_loader("shallow", n, cnots=...)`.

    Raises:
        UsageError: If `target` is not between 0 and 1, or the largest budget does not reach it.
        DataError: If `states` is not a nonempty array of unit vectors.

    Examples:
        >>> ghz = np.array([[1, 0, 0, 0, 0, 0, 0, 1]]) / np.sqrt(2)
        >>> cnots_for_infidelity(ghz, 0.01)
        2
    """
    if not 0 < target < 1:
        raise UsageError(f"the target infidelity must lie between 0 and 1, not {target}")
    states = np.asarray(states)
    if states.ndim != 2 or not states.size:
        raise DataError(f"expected states of shape (N, 2^n), not {states.shape}")
    num_qubits = count_index_bits(states.shape[1])

    def compute_mean_infidelity(cnots: int) -> float:
        return ShallowLoader(num_qubits, np.iscomplexobj(states), flips, cnots).infidelity(states).mean()

    # The result lies in (lower_bound, upper_bound].
    lower_bound = -1
    upper_bound = get_default_cnot_count(num_qubits)
    while (infidelity := compute_mean_infidelity(upper_bound)) > target:
        if upper_bound == get_max_cnot_count(num_qubits):
            raise UsageError(
                f"the shallow loader cannot reach an infidelity of {target:g}: {upper_bound} CNOTs give "
                f"{infidelity:.2g}; allow more infidelity, or use the exact loader"
            )
        lower_bound = upper_bound
        upper_bound = min(2 * upper_bound, get_max_cnot_count(num_qubits))
    while upper_bound - lower_bound > 1:
        middle = (lower_bound + upper_bound) // 2
        if compute_mean_infidelity(middle) <= target:
            upper_bound = middle
        else:
            lower_bound = middle
    return upper_bound
