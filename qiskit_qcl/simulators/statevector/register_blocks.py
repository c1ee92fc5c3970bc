"""Butterflies on a *register block*: the 2^k rows of a tile that differ in k bits, held in registers.

These are intrinsics, as in `simd`, so their loops unroll at compile time. Element j of a block is row `rows[offset +
j]`.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

from numba import types

from qiskit_qcl.compiled.numba_internals import get_data_pointer, get_element_pointer, intrinsic, unpack_tuple
from qiskit_qcl.compiled.simd import FAST_MATH_FLAGS, Vector


class _TileEmitter:
    """An emitter of LLVM instructions on the vectors of a tile."""

    def __init__(self, context: Any, builder: Any, tile_type: Any, tile: Any) -> None:
        self._context = context
        self._builder = builder
        self._tile = (tile_type, tile)
        self._vector = Vector(tile_type.dtype)
        self.add = partial(builder.fadd, flags=FAST_MATH_FLAGS)
        self.subtract = partial(builder.fsub, flags=FAST_MATH_FLAGS)
        self.multiply = partial(builder.fmul, flags=FAST_MATH_FLAGS)

    def get_row_pointer(self, start: Any, row: Any) -> Any:
        index = self._builder.add(start, self._builder.mul(row, start.type(self._vector.lanes)))
        return get_element_pointer(
            self._context, self._builder, *self._tile, index, self._context.get_value_type(self._vector)
        )

    def load_row_indices(self, rows_type: Any, rows: Any, offset: Any, bit_count: int) -> list[Any]:
        builder = self._builder
        data = get_data_pointer(self._context, builder, rows_type, rows)
        return [
            builder.zext(builder.load(builder.gep(data, [builder.add(offset, offset.type(j))])), offset.type)
            for j in range(2**bit_count)
        ]

    def load_vectors(self, pointers: list[Any]) -> list[Any]:
        return [self._builder.load(pointer, align=4) for pointer in pointers]

    def store_vectors(self, values: list[Any], pointers: list[Any]) -> None:
        for value, pointer in zip(values, pointers, strict=True):
            self._builder.store(value, pointer, align=4)

    def rotate_vectors(self, elements: list[Any], tangents: list[Any]) -> list[Any]:
        """Apply Ry divided by its cosine to each bit. The division halves the arithmetic."""
        values = list(elements)
        for bit, tangent in enumerate(tangents):
            for low, high in _iter_butterfly_pairs(len(tangents), bit):
                a, b = values[low], values[high]
                values[low], values[high] = (
                    self.subtract(a, self.multiply(tangent, b)),
                    self.add(b, self.multiply(tangent, a)),
                )
        return values


def _iter_butterfly_pairs(bit_count: int, bit: int) -> Iterator[tuple[int, int]]:
    return ((low, low | 1 << bit) for low in range(2**bit_count) if not low >> bit & 1)


@intrinsic
def rotate_block(typing_context: Any, tile: Any, rows: Any, offset: Any, tangents: Any) -> Any:
    """Apply Ry divided by its cosine to each bit of the block. The state starts at index 0 of `tile`."""
    bit_count = len(tangents)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emitter = _TileEmitter(context, builder, tile, args[0])
        pointers = [
            emitter.get_row_pointer(args[2].type(0), row)
            for row in emitter.load_row_indices(rows, args[1], args[2], bit_count)
        ]
        emitter.store_vectors(
            emitter.rotate_vectors(emitter.load_vectors(pointers), unpack_tuple(builder, args[3])), pointers
        )

    return types.void(tile, rows, types.intp, tangents), generate_code


@intrinsic
def undo_block(typing_context: Any, tile: Any, adjoint: Any, rows: Any, offset: Any, tangents: Any, sums: Any) -> Any:
    """Rotate the block of both the state and the adjoint state, which starts at the flat index `adjoint`.

    Returns:
        `sums` plus the block's contribution. For bit k, Im <adjoint| Y |state> is `sums[2k + 1] - sums[2k]`.
    """
    bit_count = len(tangents)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emitter = _TileEmitter(context, builder, tile, args[0])
        totals = unpack_tuple(builder, args[5])
        elements = emitter.load_row_indices(rows, args[2], args[3], bit_count)
        pointers = [[emitter.get_row_pointer(start, row) for row in elements] for start in (args[1].type(0), args[1])]
        state, adjoint_state = map(emitter.load_vectors, pointers)
        for element, bit in product(range(2**bit_count), range(bit_count)):
            index = 2 * bit + (element >> bit & 1)
            totals[index] = emitter.add(
                totals[index], emitter.multiply(adjoint_state[element], state[element ^ 1 << bit])
            )
        for values, destinations in zip((state, adjoint_state), pointers, strict=True):
            emitter.store_vectors(emitter.rotate_vectors(values, unpack_tuple(builder, args[4])), destinations)
        return context.make_tuple(builder, sums, totals)

    return sums(tile, types.intp, rows, types.intp, tangents, sums), generate_code


@intrinsic
def apply_walsh_radix8(typing_context: Any, tile: Any, start: Any, stride: Any) -> Any:
    """Apply the Walsh-Hadamard transform to eight rows at intervals of `stride` rows."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emitter = _TileEmitter(context, builder, tile, args[0])
        pointers = [
            emitter.get_row_pointer(args[1], builder.mul(args[2], args[2].type(element))) for element in range(8)
        ]
        values = emitter.load_vectors(pointers)
        for bit in range(3):
            for low, high in _iter_butterfly_pairs(3, bit):
                values[low], values[high] = (
                    emitter.add(values[low], values[high]),
                    emitter.subtract(values[low], values[high]),
                )
        emitter.store_vectors(values, pointers)

    return types.void(tile, types.intp, types.intp), generate_code
