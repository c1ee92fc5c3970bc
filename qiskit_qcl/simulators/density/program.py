"""A noisy circuit as tables for the kernels: each block's factors, and the positions of its qubits' digits.

A digit is two bits of a Pauli vector's index. It shrinks to one bit once its qubit is measured, and has none before
the qubit's first block or after it is traced out. So the vector is only as long as the qubits in use require.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from qiskit_qcl.circuits.lowering import Step
from qiskit_qcl.compiled.bits import enumerate_indices, insert_zero_bits
from qiskit_qcl.simulators.density.blocks import Block, fuse_steps
from qiskit_qcl.simulators.density.kernels import SHAPE_COLUMNS, TABULATED_GROUP_COUNT


class DensityProgram:
    """The angle-independent tables that `kernels` describes.

    `input_qubits` lists the input's qubits from the lowest digit up. `order` lists the output's: `output_qubits` with
    four values each, and those in `readout` with two. All other qubits are traced out.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        input_qubits: Sequence[int] = (),
        output_qubits: Sequence[int] = (),
        readout: Mapping[int, np.ndarray] | None = None,
    ) -> None:
        blocks = fuse_steps(steps, input_qubits, readout or {})
        final_bits = dict.fromkeys(output_qubits, 2) | dict.fromkeys(readout or {}, 1)
        last_block = {qubit: block for block in blocks for qubit in block.qubits}
        num_angles = sum(len(block.angles) for block in blocks)

        self.addresses = tuple(np.zeros((len(blocks), n), np.int64) for n in (SHAPE_COLUMNS, 16, TABULATED_GROUP_COUNT))
        """The kernels' `shapes`, `entries` and `groups`."""
        self.first_factors = np.zeros((len(blocks), 16 * 16))
        self.terms = np.zeros((num_angles, 3 * 16 * 16))
        self.block_of_angle = np.zeros(num_angles, np.int64)
        digit_widths = dict.fromkeys(input_qubits, 2)  # The width of each qubit's digit, from the lowest digit up.
        sizes = [2 ** sum(digit_widths.values())]
        for index, block in enumerate(blocks):
            widths_after = {q: final_bits.get(q, 0) if last_block[q] is block else 2 for q in block.qubits}
            self._set_addresses(index, block, digit_widths, widths_after)
            self._set_factors(index, block, [digit_widths.get(q, 0) for q in block.qubits], list(widths_after.values()))
            digit_widths = widths_after | {
                qubit: width for qubit, width in digit_widths.items() if qubit not in widths_after
            }
            sizes.append(2 ** sum(digit_widths.values()))
        self.order = [qubit for qubit, width in digit_widths.items() if width]
        self.sizes = np.array(sizes)
        """The vector's length before each block, and after the last."""

    def _set_addresses(
        self, index: int, block: Block, digit_widths: dict[int, int], widths_after: dict[int, int]
    ) -> None:
        shapes, entries, groups = self.addresses
        positions = dict(zip(digit_widths, accumulate(digit_widths.values(), initial=0), strict=False))
        digits = [(positions.get(qubit, 0), digit_widths.get(qubit, 0)) for qubit in block.qubits]
        offsets = enumerate_indices(position + k for position, width in digits for k in range(width))
        num_groups = 2 ** sum(digit_widths.values()) // len(offsets)
        shapes[index] = num_groups, len(offsets), 2 ** sum(widths_after.values()), *min(digits), *max(digits)
        entries[index, : len(offsets)] = offsets
        starts = np.arange(TABULATED_GROUP_COUNT) % num_groups
        for position, width in sorted(digits):
            starts = insert_zero_bits(starts, position, width)
        groups[index] = starts

    def _set_factors(self, index: int, block: Block, bits_before: list[int], bits_after: list[int]) -> None:
        fixed = list(block.fixed)
        if bits_before != [2, 2]:
            fixed[0] = fixed[0] @ _build_selection_matrix(*bits_before).T
        if bits_after != [2, 2]:
            fixed[-1] = _build_selection_matrix(*bits_after) @ fixed[-1]
        self.first_factors[index] = fixed[0].ravel()
        for angle, generator, following in zip(block.angles, block.generators, fixed[1:], strict=True):
            self.terms[angle] = np.ravel([following, following @ generator, following @ generator @ generator])
            self.block_of_angle[angle] = index


def _build_selection_matrix(low_bits: int, high_bits: int) -> np.ndarray:
    """Return the 16 x 16 matrix that moves the entries present in digits of these widths to the front."""
    retained = [4 * high + low for high in range(2**high_bits) for low in range(2**low_bits)]
    return np.pad(np.eye(16)[retained], ((0, 16 - len(retained)), (0, 0)))
