"""Ports, and how a caller's values become arrays that a step can read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import InputError

EXACT_IN_A_DOUBLE = 2**53


@dataclass(frozen=True)
class Port:
    """An input or an output. `columns` has a name for each element, or is empty."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    columns: tuple[str, ...]
    unit: str | None


def convert(value: ArrayLike, dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    """A C-contiguous array of `dtype`. Floats round, and the other types take only what they hold exactly."""
    if hasattr(value, "mask") and np.ma.is_masked(value):
        raise InputError(f"`{name}` has masked values; fill them in, or with NaN to have the tick rejected")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"`{name}` is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"`{name}` takes real numbers, as {dtype}, and its array holds {array.dtype}")
    if dtype.kind == "f" or np.can_cast(array.dtype, dtype):
        return array.astype(dtype, order="C", copy=False)
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(dtype, order="C")
        is_unfit = converted != array
        if array.dtype.kind == "f":
            # So large a float may be what is left of an integer that was rounded.
            is_unfit |= abs(array) >= EXACT_IN_A_DOUBLE
    if is_unfit.any():
        raise InputError(f"`{name}` holds {dtype}, so it cannot take {array[is_unfit].flat[0]} exactly")
    return converted
