"""A digest of any value's content, equal in every process and under every version of Python."""

import hashlib
import json
import re
import sys
from collections.abc import Mapping
from numbers import Number
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from qiskit_qcl.source_code import describe_code

_MAX_DEPTH = 12
_LIBRARIES = ("qiskit_qcl", "numpy", "scipy", "qiskit")
_CONSTANTS = (Number, str, tuple, np.ndarray, FunctionType)


def compute_digest(*values: Any) -> str:
    """Return a digest of `values`. Arrays count in full, and an object by its attributes and its class's code."""
    return hashlib.sha256(json.dumps(_serialize_value(values, 0), sort_keys=True).encode()).hexdigest()[:24]


def to_rounded_bytes(values: np.ndarray, decimals: int = 6) -> bytes:
    """Return the bytes of `values` without their last digits, which vary by machine, and without negative zeros."""
    return (np.round(values, decimals) + 0.0).tobytes()


def _serialize_value(value: Any, level: int) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if level > _MAX_DEPTH:
        return None
    if isinstance(value, Mapping):
        return {str(key): _serialize_value(item, level + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_serialize_value(item, level + 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        data = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        return [array.dtype.str, array.shape, hashlib.sha256(data).hexdigest()]
    return _serialize_value(_describe_object(value), level + 1)


def _describe_object(value: Any) -> Any:
    if isinstance(value, CodeType):
        return describe_code(value)
    if isinstance(value, FunctionType):
        return _describe_function(value)
    if isinstance(value, staticmethod | classmethod):
        return value.__func__
    if isinstance(value, property):
        return value.fget
    if isinstance(value, type):
        own = [kind for kind in value.__mro__ if not _is_library(kind)]
        members = [
            {name: item for name, item in vars(kind).items() if not name.startswith(("__", "_abc"))} for kind in own
        ]
        return [value.__name__, members]
    if getattr(value, "__dict__", None) is not None and not isinstance(value, type(re)):
        return [type(value), vars(value)]
    return re.sub(r" at 0x\w+", "", repr(value))


def _describe_function(function: FunctionType) -> Any:
    if _is_library(function):
        return function.__qualname__
    code, cells = function.__code__, function.__closure__ or ()
    variables = {name: function.__globals__.get(name) for name in _list_names(code)}
    variables |= {name: cell.cell_contents for name, cell in zip(code.co_freevars, cells, strict=True)}
    constants = {name: item for name, item in variables.items() if isinstance(item, _CONSTANTS)}
    return [code, function.__defaults__, function.__kwdefaults__, constants]


def _list_names(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _list_names(constant)]
    return [*code.co_names, *inner]


def _is_library(value: Any) -> bool:
    """An upgrade of the interpreter or of a dependency changes such code, and must not change a run's identity."""
    package = (getattr(value, "__module__", None) or "").partition(".")[0]
    return package in _LIBRARIES or package in sys.stdlib_module_names
