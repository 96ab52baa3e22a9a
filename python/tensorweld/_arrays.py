"""NumPy arrays and DLPack tensors on their way into an engine and out of it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweld._core import Error


def is_numpy(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def prepare(value: Any, info: Any) -> Any:
    """A value as `Built._run_arrays` takes it."""
    if not is_numpy(value):
        if not hasattr(value, "__dlpack__"):
            raise Error(f"input '{info.name}': expected a tensor, got {type(value).__name__}")
        return value
    array = np.asarray(value)
    if not (array.dtype.isnative and array.flags.aligned):
        if info.updated:
            raise Error(f"input '{info.name}': the model writes to it, so it must be aligned and in native byte order")
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype.char in "?bBhHiIlLqQefd":
        return array
    if array.dtype.name != info.dtype:
        raise Error(f"input '{info.name}': expected the dtype {info.dtype}, got {array.dtype}")
    return array.view(f"u{array.itemsize}"), info.dtype


def with_dtype(bits: np.ndarray, info: Any) -> np.ndarray:
    """A result of a dtype that NumPy knows only through ml_dtypes, or any other as it is."""
    if bits.dtype.kind != "u" or info.dtype.startswith("uint"):
        return bits
    try:
        import ml_dtypes
    except ImportError as error:
        raise Error(f"the output '{info.name}' is {info.dtype}, which NumPy lacks; install ml_dtypes") from error
    return bits.view(getattr(ml_dtypes, info.dtype))


def like(example: Any, results: Sequence[Any]) -> list[Any]:
    """DLPack tensors as the kind that `example` is, where its library can take them."""
    if hasattr(example, "__array_namespace__"):
        library = example.__array_namespace__()
    else:
        library = sys.modules[type(example).__module__.partition(".")[0]]
    return list(map(library.from_dlpack, results) if hasattr(library, "from_dlpack") else results)
