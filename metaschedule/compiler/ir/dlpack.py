"""NumPy views of other libraries' tensors, bfloat16 included, which NumPy itself refuses."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np

from metaschedule.compiler.ir.dtypes import DTYPES, numpy_type

# Where a capsule of each name has its type's code, and then its bits. See `dlpack.h`.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
_UNSIGNED, _BFLOAT = 1, 4
_KINDS = {0: "int", _UNSIGNED: "uint", 2: "float", _BFLOAT: "bfloat", 6: "bool"}
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t), ("device", ctypes.c_int32 * 2), ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)), ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )  # fmt: skip


def describe(capsule: Any) -> tuple[int, tuple[int, ...], np.dtype[Any], bool]:
    """A tensor's address, shape and type, and whether it is C-contiguous, on whatever device.

    The memory lasts as long as the capsule, which is left unused.
    """
    tensor = _Tensor.from_address(_pointer_of(capsule, b"dltensor"))
    name = f"{_KINDS.get(tensor.code, '?')}{tensor.bits}".replace("bool8", "bool")
    if name not in DTYPES or tensor.lanes != 1:
        raise TypeError(f"its type {name} is not supported")
    shape = tuple(tensor.shape[: tensor.ndim])
    is_dense = not tensor.strides or all(
        size == 1 or tensor.strides[axis] == math.prod(shape[axis + 1 :])
        for axis, size in enumerate(shape)
    )
    return tensor.data + tensor.byte_offset, shape, numpy_type(name), is_dense


def from_dlpack(tensor: Any) -> np.ndarray:
    relabelled = _Relabelled(tensor)
    array = np.from_dlpack(relabelled)
    return array.view(numpy_type("bfloat16")) if relabelled.is_bfloat16 else array


class _Relabelled:
    """Exports a bfloat16 tensor as uint16. The description is the consumer's own to change."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self.is_bfloat16 = tensor, False

    def __dlpack__(self, /, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        name = _name_of(capsule)
        if name in _CODE_OFFSETS:
            address = _pointer_of(capsule, name) + _CODE_OFFSETS[name]
            kind = (ctypes.c_uint8 * 2).from_address(address)
            if tuple(kind) == (_BFLOAT, 16):
                kind[0], self.is_bfloat16 = _UNSIGNED, True
        return capsule
