"""Whether a user's function has returned what it should. Arrays and tensors count alike."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

# By the bytes of the narrowest float among the inputs and the expected results.
_TOLERANCES = {1: 0.1, 2: 1e-2, 4: 1e-4, 8: 1e-9}


class WrongResult(Exception):
    pass


def require_close(result: Any, expected: Any, inputs: Any, tolerance: float | None) -> None:
    """An element may be off by `tolerance` times its own size plus that of a typical element.

    Integers must be exact unless a tolerance is given.
    """
    several = isinstance(expected, tuple | Mapping)
    found, wanted = (list(_leaves(each)) if several else [each] for each in (result, expected))
    if len(found) != len(wanted):
        raise WrongResult(f"it returned {len(found)} results, not {len(wanted)}")
    widths = [_float_bytes(each) for each in (*_leaves(inputs), *wanted) if hasattr(each, "dtype")]
    usual = _TOLERANCES[min([8, *filter(None, widths)])]
    for got, right in zip(map(_array, found), map(_array, wanted)):
        if got.shape != right.shape:
            raise WrongResult(f"its result has the shape {got.shape}, not {right.shape}")
        if right.dtype.kind in "fc" or (tolerance and right.dtype.kind in "iu"):
            share, sizes = usual if tolerance is None else tolerance, np.abs(right * 1.0)
            sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
            typical = float(np.median(sizes)) if sizes.size else 0.0
            good = np.isclose(got, right, share, share * typical, equal_nan=True)
        else:
            good = got == right
        require_all(good, got, right)


def require_all(good: Any, got: np.ndarray, right: np.ndarray, whose: str = "") -> None:
    if not np.all(good):
        at = tuple(map(int, np.argwhere(~np.asarray(good))[0]))
        raise WrongResult(
            f"{np.size(good) - np.count_nonzero(good)} of {right.size} elements{whose} are wrong: "
            f"at {at} it has {got[at]}, not {right[at]}"
        )


def changed(inputs: Any, originals: Any) -> bool:
    pairs = zip(_leaves(inputs), _leaves(originals))
    return any(_array(a).tobytes() != _array(b).tobytes() for a, b in pairs if hasattr(a, "dtype"))


def spoil(result: Any) -> None:
    """Overwrite a result, so that no later call passes by leaving a shared buffer as it is."""
    for each in _leaves(result):
        if hasattr(each, "dtype"):
            array = each.detach() if hasattr(each, "detach") else each
            with contextlib.suppress(TypeError, ValueError, RuntimeError):  # it cannot be written
                array[...] = np.nan if _float_bytes(array) else ~array


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, tuple | list):
        for each in value:
            yield from _leaves(each)
    else:
        yield value


def _float_bytes(value: Any) -> int:
    """0 if it holds no floats."""
    name = str(value.dtype)
    return (
        int(value.dtype.itemsize) // 2
        if "complex" in name
        else int(value.dtype.itemsize) * ("float" in name)
    )


def _array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # a tensor of PyTorch, perhaps of a type that NumPy lacks
        value = value.detach().cpu()
        value = value.double() if value.is_floating_point() else value
    array = np.asarray(value)
    return array.astype(float) if "float" in str(array.dtype) and array.itemsize < 8 else array
