"""Call a kernel on arrays that lie between guard values and unmapped pages."""

import ctypes
import mmap

import numpy as np

import metaschedule as ms

_FENCE = 1 << 20  # bytes that cannot be touched, on each side
_MOST_SCRATCH = 1 << 30
_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Fenced:
    """An `array` that is `margin` bytes from a page that kills whoever touches it.

    That page comes after the array if `at_end`, else before. All else holds guard values.
    """

    def __init__(self, shape, dtype, at_end, margin=0):
        size = int(np.prod(shape, dtype="int64")) * np.dtype(dtype).itemsize
        room = -(-(size + 2 * margin + 1) // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, room + 2 * _FENCE), "uint8")
        for start in (0, _FENCE + room):
            assert _libc.mprotect(memory.ctypes.data + start, _FENCE, 0) == 0
        inside = memory[_FENCE : _FENCE + room]
        inside[:] = self._guard = 0x7B if at_end else 0xFB  # as floats, huge and of either sign
        start = room - margin - size if at_end else margin
        self.array = inside[start : start + size].view(dtype).reshape(shape)
        self._guards = inside[:start], inside[start + size :]

    @property
    def intact(self):
        return all((each == self._guard).all() for each in self._guards)


def fenced_copy(array, at_end):
    fenced = Fenced(array.shape, array.dtype, at_end)
    fenced.array[...] = array
    return fenced


def call(kernel, arguments, expected, at_end):
    """The kernel's outputs, which are shaped like `expected`. It must write nothing else."""
    inputs = [fenced_copy(a, at_end) if isinstance(a, np.ndarray) else a for a in arguments]
    outputs = [Fenced(each.shape, each.dtype, at_end, margin=520) for each in expected]
    arrays = [each.array for each in outputs]
    given = [each.array if isinstance(each, Fenced) else each for each in inputs]
    scratch = []

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    def reserve(_, size):
        if size > _MOST_SCRATCH:  # an exception in a callback would be ignored
            return None
        scratch.append(Fenced((max(-(-size // 64), 1) * 64,), "uint8", at_end))
        return scratch[-1].array.ctypes.data

    kernel._options.reserve = ctypes.cast(reserve, ctypes.c_void_p)
    try:
        kernel(*given, out=arrays)
    finally:
        kernel._options.reserve = None
    assert all(each.intact for each in scratch), "the kernel wrote outside its scratch memory"
    assert all(each.intact for each in outputs), "the kernel wrote outside an output"
    for each, original in zip(inputs, arguments):
        if isinstance(each, Fenced):
            assert each.intact and each.array.tobytes() == original.tobytes(), "an input changed"
    return arrays


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_computes(sch, arguments, expected):
    """The schedule builds, gives exactly `expected`, and stays inside its arrays."""
    kernel = ms.build(sch.workload, sch.trace, target=sch.target)
    for at_end in (True, False):
        for result, right in zip(
            call(kernel, arguments, as_tuple(expected), at_end), as_tuple(expected)
        ):
            np.testing.assert_array_equal(result, right, str(sch))
