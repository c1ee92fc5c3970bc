"""The shallow loader: a brick wall of CZ gates on a line of qubits, whose angles are fitted to each state.

Every qubit starts with Ry, and each CZ is followed by Ry on both of its qubits. For complex states, Rz follows each Ry.
The fit minimises -log |<target|prepared>|^2, for a rounded copy of the state in one orientation: see `mirroring`.
"""

import hashlib
import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qiskit_qcl.compiled.kernels import get_thread_count, run_in_threads
from qiskit_qcl.encoding import fit_cache
from qiskit_qcl.encoding.amplitudes import Encoder
from qiskit_qcl.encoding.base import Loader
from qiskit_qcl.encoding.lbfgs import minimize_loss
from qiskit_qcl.encoding.mirroring import (
    build_flip_group,
    compute_canonical_states,
    compute_symmetric_angles,
    fold_in_flips,
)
from qiskit_qcl.encoding.simulation import LANES, build_program, simulate_states
from qiskit_qcl.errors import UsageError

MAX_CNOTS = 1000
Rounds = Sequence[tuple[int, int, int]]
"""For each round of a fit: the number of best starts retained per state, the L-BFGS step count and history size."""
_RANDOM_START_ROUNDS = ((16, 40, 8), (4, 160, 48), (1, 300, 56))


class _Fit(NamedTuple):
    """The configuration of a fitting method."""

    rounds: Rounds
    uses_warm_starts: bool
    is_reordered: bool


# Ledger job keys hash the angles, so the exhaustive fit must stay bit-for-bit reproducible.
_FIT_METHODS = {
    "halving": _Fit(((16, 8, 8), (6, 60, 16), (3, 120, 32), (1, 360, 56)), uses_warm_starts=True, is_reordered=True),
    "exhaustive": _Fit(((16, 400, 8),), uses_warm_starts=False, is_reordered=False),
}


def get_default_cnot_count(num_qubits: int) -> int:
    """Return the CNOT count for a two-qubit depth of about 1.5 * `num_qubits`: 42 gates at 8 qubits."""
    return 3 * num_qubits * (num_qubits - 1) // 4


def get_max_cnot_count(num_qubits: int) -> int:
    """Return the largest useful CNOT count: beyond the exact loader's, more gates only add noise."""
    return min(MAX_CNOTS, 2**num_qubits - num_qubits - 1)


class ShallowLoader(Loader):
    """An approximate loader whose angles maximise the fidelity. See `make_loader` for the arguments."""

    name = "shallow"

    def __init__(
        self,
        num_qubits: int,
        complex_states: bool = False,
        flips: Sequence[int] = (),
        cnots: int | None = None,
        fit: str = "halving",
    ) -> None:
        super().__init__(num_qubits, complex_states)
        budget = get_default_cnot_count(num_qubits) if cnots is None else cnots
        if not isinstance(budget, (int, np.integer)) or not 0 <= budget <= MAX_CNOTS:
            raise UsageError(f"the CNOT budget must be an integer from 0 to {MAX_CNOTS}, not cnots={cnots!r}")
        if fit not in _FIT_METHODS:
            raise UsageError(f"fit must be one of {', '.join(_FIT_METHODS)}, not {fit!r}")
        self.cnots = min(int(budget), get_max_cnot_count(num_qubits))
        self._fitting = _FIT_METHODS[fit]
        self._mirrors = len(flips)
        self._group = build_flip_group(flips, num_qubits)
        self._bonds = _list_brick_wall_bonds(num_qubits, self.cnots)
        self._program = build_program(num_qubits, self._bonds, complex_states, self._fitting.is_reordered)

    def angles(self, states: ArrayLike) -> np.ndarray:
        return self._get_or_fit_angles(
            self._validate_states(states), self._fitting.rounds, self._fitting.uses_warm_starts
        )

    def _get_or_fit_angles(self, states: np.ndarray, rounds: Rounds, uses_warm_starts: bool) -> np.ndarray:
        """Return the angles of `states`, fitting and caching those that are not in the cache."""
        quantized_states, masks = compute_canonical_states(states, self._group)
        key_prefix = repr((self.num_qubits, self.complex_states, self.cnots, self._group, rounds)).encode()
        keys = [hashlib.sha256(key_prefix + state.tobytes()).digest() for state in quantized_states]
        angles_by_key = fit_cache.load_angles(keys)
        states_by_key = dict(zip(keys, quantized_states, strict=True))
        missing_items = [(key, state) for key, state in states_by_key.items() if key not in angles_by_key]
        starts = self._warm_starts if uses_warm_starts and missing_items else self._random_starts

        def fit_chunks(batch: list[tuple[bytes, np.ndarray]], start: int, stop: int) -> None:
            chunk_keys, chunk_states = zip(*batch[start * LANES : stop * LANES], strict=True)
            chunk_angles = self._fit_angles(np.array(chunk_states), starts, rounds)
            angles_by_key.update(zip(chunk_keys, chunk_angles, strict=True))

        # Small batches bound the time for which an interrupt waits for the other threads.
        batch_size = LANES * get_thread_count() * max(1, 2**10 // 2**self.num_qubits)
        for batch_start in range(0, len(missing_items), batch_size):
            batch = missing_items[batch_start : batch_start + batch_size]
            run_in_threads(partial(fit_chunks, batch), math.ceil(len(batch) / LANES))
            fit_cache.store_angles({key: angles_by_key[key].copy() for key, _ in batch})
        angles = np.array([angles_by_key[key] for key in keys]).reshape(len(keys), starts.shape[1])
        return fold_in_flips(self._gates, angles, masks)

    def prepared(self, states: ArrayLike) -> np.ndarray:
        return self._simulate_angles(self.angles(states))

    def _simulate_angles(self, angles: np.ndarray) -> np.ndarray:
        """Return the state that each row of `angles` prepares."""
        states = np.zeros((len(angles), 2**self.num_qubits), complex if self.complex_states else float)
        components = states.view(np.float64)
        run_in_threads(
            lambda start, stop: simulate_states(self._program, angles[start:stop], components[start:stop]),
            len(angles),
            seconds=5e-10 * components.size * angles.shape[1],
        )
        return states

    def _fit_angles(self, quantized_states: np.ndarray, starts: np.ndarray, rounds: Rounds) -> np.ndarray:
        """Return, for each state, the best angles that L-BFGS reaches from `starts`, which all states share."""
        states = quantized_states.astype(np.float64).view(complex if self.complex_states else float)
        states /= np.array([np.linalg.norm(state) for state in states])[:, None]
        states_times_i = 1j * states if self.complex_states else 0 * states
        targets = np.stack([states, states_times_i], axis=1).view(np.float64).astype(np.float32)
        fixed_angles = np.array([self._compute_fixed_angles(state) for state in states])
        free_mask = np.isnan(fixed_angles)
        # The axes are (state, start, angle). After each round, the starts are sorted by loss.
        candidates = np.where(free_mask[:, None], starts, fixed_angles[:, None])
        for start_count, step_count, history_size in rounds:
            rows = candidates[:, :start_count].reshape(len(states) * start_count, -1)
            final_angles, losses = minimize_loss(self._program, targets, rows, free_mask, step_count, history_size)
            order = losses.reshape(len(states), start_count, 1).argsort(axis=1, kind="stable")
            candidates = np.take_along_axis(final_angles.reshape(len(states), start_count, -1), order, axis=1)
        angles = np.where(free_mask, candidates[:, 0], fixed_angles)
        # Fidelity ignores the sign, but a user who compares amplitudes does not.
        angles[np.vecdot(states, self._simulate_angles(angles)).real < 0, 0] += 2 * np.pi
        return angles

    def _compute_fixed_angles(self, state: np.ndarray) -> np.ndarray:
        """Return the angles that preserve the symmetries of `state`, with NaN for the unconstrained angles."""
        indices = np.arange(len(state))
        invariant_masks = [mask for mask in self._group[1:] if (state == state[indices ^ mask]).all()]
        if invariant_masks:
            return compute_symmetric_angles(self._gates, self.num_qubits, invariant_masks)
        return np.full(len(self._gates) - self.cnots, np.nan)

    @cached_property
    def _random_starts(self) -> np.ndarray:
        return np.random.default_rng(0).normal(size=(len(self._gates) - self.cnots, LANES)).T

    @cached_property
    def _warm_starts(self) -> np.ndarray:
        """The fitted angles of synthetic images of Gaussian spots, which start real images near a good optimum."""
        height = 2 ** (self.num_qubits // 2)
        width = 2 ** (self.num_qubits - self.num_qubits // 2)
        y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
        centre_x, centre_y = np.random.default_rng(1).normal(0, 0.3, (LANES, 6, 2, 1, 1)).transpose(2, 0, 1, 3, 4)
        images = np.exp(-((x - centre_x) ** 2 + (y - centre_y) ** 2) / 0.03).sum(axis=1)
        mirror_count = min(2, self._mirrors) if height > 1 else 0
        symmetry = ("none", "left-right", "both")[mirror_count]
        states = self._validate_states(Encoder((height, width), symmetry, "line")(images))
        with fit_cache.use_disk_cache(True):
            return self._get_or_fit_angles(states, _RANDOM_START_ROUNDS, uses_warm_starts=False)

    @cached_property
    def _gates(self) -> list[tuple]:
        gates = [gate for qubit in range(self.num_qubits) for gate in self._list_rotations(qubit)]
        for qubit in self._bonds:
            gates.append(("cz", qubit, qubit + 1))
            for pair in zip(self._list_rotations(qubit), self._list_rotations(qubit + 1), strict=True):
                gates += pair
        return gates


def _list_brick_wall_bonds(num_qubits: int, cnot_count: int) -> list[int]:
    """Return the lower qubit of each CZ. The last layer has the middle bond, and a partial layer comes first."""
    # Bonds by their distance from the middle of the line, and then split into even and odd layers.
    bonds_from_middle = sorted(range(num_qubits - 1), key=lambda bond: abs(2 * bond + 2 - num_qubits))
    two_layers = sorted(bonds_from_middle, key=lambda bond: (bond - bonds_from_middle[0]) % 2)
    return [two_layers[index % len(two_layers)] for index in reversed(range(cnot_count))]
