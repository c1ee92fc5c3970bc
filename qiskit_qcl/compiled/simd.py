"""A 64-byte SIMD vector for Numba kernels: 8 doubles or 16 singles, with + - * and unchecked loads and stores.

Numba's auto-vectorizer cannot handle the indexed loops that gates need. LLVM splits these vectors into the registers
that the CPU has.

An `intrinsic` is called with the types of its arguments. It returns its signature, and a function that generates its
LLVM code from their values, `args`. Kernels call it without the first argument, `typing_context`.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import models, overload, register_model

from qiskit_qcl.compiled.allocator import MMAP_THRESHOLD_BYTES, configure_allocator
from qiskit_qcl.compiled.numba_internals import get_data_pointer, get_element_pointer, get_or_insert_function, intrinsic

VECTOR_BYTES = 64
FAST_MATH_FLAGS = ("contract", "nsz")
"""The fast-math flags that let LLVM emit fused multiply-adds."""
_INT32 = ir.IntType(32)


def allocate_aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """Return an uninitialized array aligned to a cache line. A vector that spans two lines loads at half the speed."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize + VECTOR_BYTES
    if byte_count >= MMAP_THRESHOLD_BYTES:
        configure_allocator()
    raw = np.empty(byte_count, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % VECTOR_BYTES)


class Vector(types.Type):
    """The Numba type of one SIMD vector. Each of its elements is a *lane*."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.lanes = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _shuffle_lanes(builder: Any, left: Any, right: Any, order: Any) -> Any:
    lanes = list(order)
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INT32, len(lanes)), lanes))


def _broadcast_scalar(builder: Any, scalar: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    return _shuffle_lanes(builder, builder.insert_element(empty, scalar, _INT32(0)), empty, [0] * lanes)


def _call_llvm_intrinsic(builder: Any, name: str, vector: Vector, value: Any, return_type: ir.Type) -> Any:
    """Emit a call of the LLVM intrinsic `name` on the vector `value`."""
    full_name = f"llvm.{name}.v{vector.lanes}f{vector.dtype.bitwidth}"
    return builder.call(
        get_or_insert_function(builder.module, ir.FunctionType(return_type, [value.type]), full_name), [value]
    )


def _compute_lane_indices(
    context: Any, builder: Any, index: Any, offsets_type: Any, offsets: Any, lanes: int
) -> list[Any]:
    """Return `index + offsets[k]` for each lane k."""
    data = get_data_pointer(context, builder, offsets_type, offsets)
    return [builder.add(index, builder.load(builder.gep(data, [_INT32(lane)]))) for lane in range(lanes)]


@intrinsic
def count_lanes(typing_context: Any, array: Any) -> Any:
    """Return the number of elements of `array` that fit in a vector, as a compile-time constant."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, Vector(array.dtype).lanes)


@intrinsic
def load_vector(typing_context: Any, array: Any, index: Any) -> Any:
    """Return the vector that starts at the flat `index` of a contiguous array."""
    vector = Vector(array.dtype)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = get_element_pointer(context, builder, array, args[0], args[1], context.get_value_type(vector))
        return builder.load(pointer, align=4)

    return vector(array, types.intp), generate_code


@intrinsic
def store_vector(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` at the flat `index` of a contiguous array."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], get_element_pointer(context, builder, array, args[0], args[1], args[2].type), align=4)

    return types.void(array, types.intp, Vector(array.dtype)), generate_code


@intrinsic
def fill_vector(typing_context: Any, like: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane, in the precision of the array `like`."""
    vector = Vector(like.dtype)
    return vector(like, like.dtype), lambda _, builder, __, args: _broadcast_scalar(builder, args[1], vector.lanes)


@intrinsic
def compute_parity(typing_context: Any, bits: Any) -> Any:
    """Return 1 if `bits` has an odd number of set bits, and 0 otherwise."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.and_(builder.ctpop(args[0]), args[0].type(1))


@intrinsic
def round_lanes(typing_context: Any, vector: Any) -> Any:
    """Round each lane to the nearest integer."""
    return vector(vector), lambda _, builder, __, args: _call_llvm_intrinsic(
        builder, "rint", vector, args[0], args[0].type
    )


@intrinsic
def find_min_magnitude(typing_context: Any, vector: Any) -> Any:
    """Return the minimum absolute value of the lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        magnitudes = _call_llvm_intrinsic(builder, "fabs", vector, args[0], args[0].type)
        return _call_llvm_intrinsic(builder, "vector.reduce.fmin", vector, magnitudes, magnitudes.type.element)

    return vector.dtype(vector), generate_code


@intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    """Return the sum of the lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        lanes = vector.lanes
        while lanes > 1:
            low, high = range(lanes // 2), range(lanes // 2, lanes)
            value = builder.fadd(
                _shuffle_lanes(builder, value, value, low), _shuffle_lanes(builder, value, value, high)
            )
            lanes //= 2
        return builder.extract_element(value, _INT32(0))

    return vector.dtype(vector), generate_code


@intrinsic
def permute_lanes(typing_context: Any, vector: Any, mask: Any) -> Any:
    """Return the vector whose lane k is lane `k ^ mask` of `vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = args[0]
        # One fixed shuffle per bit: LLVM sends a shuffle by a run-time pattern through memory.
        for bit in (1 << k for k in range(vector.lanes.bit_length() - 1)):
            is_bit_set = builder.icmp_signed("!=", builder.and_(args[1], args[1].type(bit)), args[1].type(0))
            swapped = _shuffle_lanes(builder, result, result, [lane ^ bit for lane in range(vector.lanes)])
            result = builder.select(is_bit_set, swapped, result)
        return result

    return vector(vector, types.int64), generate_code


@intrinsic
def gather_pairs(typing_context: Any, array: Any, index: Any, offsets: Any) -> Any:
    """Return two vectors whose lanes k hold the two elements at `index + offsets[k]`, such as a complex number."""
    vector = Vector(array.dtype)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pair = ir.VectorType(context.get_value_type(array.dtype), 2)
        indices = _compute_lane_indices(context, builder, args[1], offsets, args[2], vector.lanes)
        pieces = [
            builder.load(get_element_pointer(context, builder, array, args[0], lane_index, pair), align=4)
            for lane_index in indices
        ]
        while len(pieces) > 2:
            order = range(2 * pieces[0].type.count)
            pieces = [_shuffle_lanes(builder, pieces[k], pieces[k + 1], order) for k in range(0, len(pieces), 2)]
        parts = [_shuffle_lanes(builder, pieces[0], pieces[1], range(part, 2 * vector.lanes, 2)) for part in (0, 1)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(vector, 2)(array, types.int64, offsets), generate_code


@intrinsic
def scatter_pairs(typing_context: Any, array: Any, index: Any, offsets: Any, first: Any, second: Any) -> Any:
    """Write lane k of `first` and of `second` to the two elements at `index + offsets[k]`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        indices = _compute_lane_indices(context, builder, args[1], offsets, args[2], first.lanes)
        for lane, lane_index in enumerate(indices):
            pair = _shuffle_lanes(builder, args[3], args[4], [lane, first.lanes + lane])
            builder.store(pair, get_element_pointer(context, builder, array, args[0], lane_index, pair.type), align=4)

    return types.void(array, types.int64, offsets, first, second), generate_code


def _define_operator(operation: Any, instruction: str) -> None:
    """Overload the Python operator `operation` on two vectors with the LLVM `instruction`."""

    @intrinsic
    def apply_instruction(typing_context: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=FAST_MATH_FLAGS)

        return left(left, right), generate_code

    @overload(operation, strict=False, jit_options={"forceinline": True})
    def overload_operator(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) and left == right:
            return lambda left, right: apply_instruction(left, right)
        return None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
