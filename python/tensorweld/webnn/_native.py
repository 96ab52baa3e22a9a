"""The C++ API, and how NumPy arrays cross to it."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensorweld._core import webnn as native

MLOperand: TypeAlias = native.MLOperand
ValidationError: TypeAlias = native.ValidationError
InvalidStateError: TypeAlias = native.InvalidStateError
OperationError: TypeAlias = native.OperationError
DataError: TypeAlias = native.DataError

FilePath: TypeAlias = str | os.PathLike[str]
Array: TypeAlias = NDArray[Any]
Integers: TypeAlias = Sequence[int]
# A dimension is an integer or {"name": ..., "maxSize": ...}.
Shape: TypeAlias = Sequence[int | Mapping[str, Any]]

# In NumPy each 4-bit element has a byte of its own. The value is that dtype and the least element.
_PACKED = {"int4": (np.int8, -8), "uint4": (np.uint8, 0)}


def to_memory(values: ArrayLike, data_type: str) -> Array:
    """The values converted to `data_type`, laid out as a tensor holds them."""
    if data_type not in _PACKED:
        return np.asarray(values, dtype=data_type, order="C")
    flat = np.asarray(values).ravel()
    least = _PACKED[data_type][1]
    if flat.size and not least <= flat.min() <= flat.max() <= least + 15:
        raise ValidationError(
            f"expected {data_type} values from {least} to {least + 15}, got {flat.min()} to {flat.max()}"
        )
    halves = np.pad(flat.astype(np.int8).view(np.uint8) & 15, (0, flat.size % 2))
    return halves[0::2] | halves[1::2] << 4


def empty_memory(shape: Integers, data_type: str) -> Array:
    return np.empty((math.prod(shape) + 1) // 2, np.uint8) if data_type in _PACKED else np.empty(shape, data_type)


def from_memory(memory: Array, shape: Integers, data_type: str) -> Array:
    if data_type not in _PACKED:
        return memory
    # Shifting down from the high half extends the sign.
    values = np.stack([memory << 4, memory], axis=-1).view(_PACKED[data_type][0]) >> 4
    return values.ravel()[: math.prod(shape)].reshape(shape)


def describe_constant(value: ArrayLike, shape: Integers | None, data_type: str | None) -> tuple[Integers, str, Array]:
    """A constant's shape, data type and memory. Without a data type, float64 becomes float32 and bool uint8."""
    if data_type is None:
        found = np.asarray(value).dtype.name
        data_type = {"float64": "float32", "bool": "uint8"}.get(found, found)
    native.check_data_type(data_type)
    return np.shape(value) if shape is None else shape, data_type, to_memory(value, data_type)
