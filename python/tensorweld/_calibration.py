"""The calls on which a lower precision is measured and calibrated, for every front end."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tensorweld._core import BuildOptions, Error


def add_sample(options: BuildOptions, values: Iterable[Any], *, calibrates: bool) -> None:
    """`values` are an engine's inputs, of any kind that it takes."""
    copies = list(map(_on_host, values))
    described = [
        (x.dtype.name, x.shape, x.ctypes.data)
        if isinstance(x, np.ndarray)
        else (str(x.dtype).removeprefix("torch."), list(x.shape), x.data_ptr())
        for x in copies
    ]
    options.add_sample(described, calibrates)


def _on_host(value: Any) -> Any:
    """As a row-major NumPy array or torch tensor."""
    if hasattr(value, "resolve_neg"):
        return value.detach().cpu().resolve_neg().contiguous()
    if not isinstance(value, np.ndarray | np.generic):
        if not hasattr(value, "__dlpack__"):
            raise Error(f"expected tensors as inputs, got {type(value).__name__}")
        value = np.from_dlpack(value, device="cpu")
    return np.asarray(value, value.dtype.newbyteorder("="), order="C")


def calls_of(calibration: Any) -> Iterator[Any]:
    """The inputs of each call."""
    if calibration is None:
        return
    # Iterating over one call's inputs would give rows or names.
    if isinstance(calibration, Mapping | str) or hasattr(calibration, "shape") or not isinstance(calibration, Iterable):
        raise Error(f"expected calibration to be a list with the inputs of each call, got {type(calibration).__name__}")
    is_empty = True
    for call in calibration:
        is_empty = False
        yield call
    if is_empty:
        raise Error("expected calibration to have the inputs of at least one call, got none")
