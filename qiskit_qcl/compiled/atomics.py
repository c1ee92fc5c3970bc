"""Atomic operations with which kernels synchronize threads.

These are intrinsics, as in `simd`. A counter is an element of an array of 64-bit integers.
"""

import sys
from typing import Any

import numba
from numba import types

from qiskit_qcl.compiled.numba_internals import INT64, get_element_pointer, intrinsic

yield_core = types.ExternalFunction("SwitchToThread" if sys.platform == "win32" else "sched_yield", numba.int32())
"""Yield the CPU, so that a spin-wait costs little when the awaited thread has no core available."""


@intrinsic
def load_atomic(typing_context: Any, counters: Any, index: Any) -> Any:
    """Load `counters[index]` with acquire ordering, which the compiler cannot hoist out of a loop."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(
            get_element_pointer(context, builder, counters, args[0], args[1], INT64), "acquire", 8
        )

    return types.int64(counters, types.intp), generate_code


@intrinsic
def add_atomic(typing_context: Any, counters: Any, index: Any, amount: Any) -> Any:
    """Add `amount` to `counters[index]`. A thread that then loads it also sees this thread's earlier writes."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.atomic_rmw(
            "add", get_element_pointer(context, builder, counters, args[0], args[1], INT64), args[2], "acq_rel"
        )

    return types.void(counters, types.intp, types.int64), generate_code


@intrinsic
def compare_and_swap(typing_context: Any, counters: Any, index: Any, expected: Any, desired: Any) -> Any:
    """Set `counters[index]` to `desired` if it equals `expected`, and return whether it did."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        counter = get_element_pointer(context, builder, counters, args[0], args[1], INT64)
        return builder.extract_value(builder.cmpxchg(counter, *args[2:], "acq_rel", "acquire"), 1)

    return types.boolean(counters, types.intp, types.int64, types.int64), generate_code
