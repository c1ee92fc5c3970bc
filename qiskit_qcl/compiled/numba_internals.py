"""The parts of Numba outside its documented API. Check this module before raising the upper bound on its version.

They are `numba.core.cgutils`, the data model of arrays, the native calling convention, and private compiler options.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

INLINE_OPTIONS: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
"""Options of `numba.njit` for a function that only kernels call, and that does no reference counting."""
INT64 = ir.IntType(64)
# The arguments of a call by address: the address of the packed arguments, `start` and `stop`.
_CALL_ARGUMENT_TYPES = (types.int64,) * 3

# Numba's annotation describes the code generator's arguments, not those that a kernel passes.
intrinsic: Any = extending.intrinsic
get_or_insert_function = cgutils.get_or_insert_function
unpack_tuple = cgutils.unpack_tuple


def get_data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Emit code that returns the address of the first element of `array`."""
    return context.make_array(array_type)(context, builder, array).data


def get_element_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any, pointee: ir.Type) -> Any:
    """Emit code that returns the address of the flat `index` of `array`, as a pointer to `pointee`."""
    data = get_data_pointer(context, builder, array_type, array)
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


@intrinsic
def get_call_addresses(typing_context: Any, target: Any, arguments: Any) -> Any:
    """Return a function address and an argument address for `call_by_address`.

    Together they run `target(*arguments, start, stop)`. They are valid until the calling kernel returns.
    """
    target_signature = typing_context.resolve_function_type(target, (*arguments, types.int64, types.int64), {})

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        packed_arguments = cgutils.alloca_once_value(builder, args[1])
        convention = context.call_conv
        name = builder.module.get_unique_name("by_address")
        function = ir.Function(builder.module, convention.get_function_type(types.void, _CALL_ARGUMENT_TYPES), name)
        function.linkage = "internal"
        wrapper_builder = ir.IRBuilder(function.append_basic_block())
        address, start, stop = convention.decode_arguments(wrapper_builder, _CALL_ARGUMENT_TYPES, function)
        values = cgutils.unpack_tuple(
            wrapper_builder,
            wrapper_builder.load(wrapper_builder.inttoptr(address, packed_arguments.type)),
            len(arguments),
        )
        context.get_function(target, target_signature)(wrapper_builder, [*values, start, stop])
        convention.return_native_none(wrapper_builder)
        pointers = [builder.ptrtoint(pointer, INT64) for pointer in (function, packed_arguments)]
        return context.make_tuple(builder, signature.return_type, pointers)

    return types.UniTuple(types.int64, 2)(target, arguments), generate_code


@intrinsic
def call_by_address(typing_context: Any, function: Any, arguments: Any, start: Any, stop: Any) -> Any:
    """Call the addresses from `get_call_addresses` on `start` and `stop`. Return whether that raised an exception."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention = context.call_conv
        target = builder.inttoptr(args[0], convention.get_function_type(types.void, _CALL_ARGUMENT_TYPES).as_pointer())
        status, _ = convention.call_function(builder, target, types.void, _CALL_ARGUMENT_TYPES, args[1:])
        return status.is_error

    return types.boolean(types.int64, *_CALL_ARGUMENT_TYPES), generate_code
