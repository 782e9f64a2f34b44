"""The types that a tensor can have. Whatever depends on a type reads it from this table."""

from __future__ import annotations

import functools
import importlib
from typing import Any, NamedTuple

import numpy as np

from metaschedule.core.errors import WorkloadError, suggest


class DType(NamedTuple):
    """`kind` is "float", "signed", "unsigned" or "bool". `llvm` and `c` spell the type in memory.

    Arithmetic is in the type `compute`. Where that is another, a program says so with casts: a
    half-precision value is only ever loaded, selected, converted and stored, as its 16 bits.
    """

    kind: str
    nbytes: int
    llvm: str
    c: str
    compute: str


DTYPES = {
    "float32": DType("float", 4, "float", "float", "float32"),
    "float64": DType("float", 8, "double", "double", "float64"),
    "float16": DType("float", 2, "i16", "uint16_t", "float32"),
    "bfloat16": DType("float", 2, "i16", "uint16_t", "float32"),
    "int8": DType("signed", 1, "i8", "int8_t", "int8"),
    "uint8": DType("unsigned", 1, "i8", "uint8_t", "uint8"),
    "int16": DType("signed", 2, "i16", "int16_t", "int16"),
    "uint16": DType("unsigned", 2, "i16", "uint16_t", "uint16"),
    "int32": DType("signed", 4, "i32", "int32_t", "int32"),
    "uint32": DType("unsigned", 4, "i32", "uint32_t", "uint32"),
    "int64": DType("signed", 8, "i64", "int64_t", "int64"),
    "bool": DType("bool", 1, "i8", "uint8_t", "bool"),
}
FLOATS = frozenset(name for name, each in DTYPES.items() if each.kind == "float")
HALVES = frozenset(name for name, each in DTYPES.items() if each.compute != name)
UNSIGNED = frozenset(name for name, each in DTYPES.items() if each.kind == "unsigned")
INTEGERS = UNSIGNED | {name for name, each in DTYPES.items() if each.kind == "signed"}
LARGEST = {name: float(np.finfo(name).max) for name in FLOATS - {"bfloat16"}}
LARGEST["bfloat16"] = (2 - 2**-7) * 2.0**127


@functools.cache
def numpy_type(dtype: str) -> np.dtype[Any]:
    """From the first call on, NumPy knows bfloat16 by name. Its module takes long to import."""
    if dtype == "bfloat16":
        importlib.import_module("ml_dtypes")
    return np.dtype(dtype)


def check_dtype(dtype: Any) -> str:
    name = np.dtype(dtype).name if isinstance(dtype, np.dtype | type) else dtype
    if not isinstance(name, str) or name not in DTYPES:
        raise WorkloadError(f"unsupported dtype {dtype!r}. {suggest(dtype, DTYPES)}")
    numpy_type(name)
    return name


def check_scalar_dtype(dtype: Any) -> str:
    if (name := check_dtype(dtype)) in HALVES:
        raise WorkloadError(f"{name} is for the elements of tensors. Pass a scalar as float32.")
    return name


def in_memory(dtype: str) -> str:
    """The type to load and store. A condition is one bit in a register, and a byte in memory."""
    return "uint8" if dtype == "bool" else dtype


def limits(dtype: str) -> tuple[int, int]:
    """The least and the greatest value of an integer type, or of bool."""
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def widened(array: np.ndarray) -> np.ndarray:
    """`array` in a type that all of NumPy can compute with."""
    return array.astype("float32") if array.dtype.name in HALVES else array
