from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorweld.webnn._native import Array, ValidationError, empty_memory, from_memory, to_memory


class MLTensor:
    """Memory on a context's device. It starts as zeros."""

    def __init__(self, context: Any, tensor: Any, exportable_to_gpu: bool = False) -> None:
        self._context = context
        self._native = tensor
        self.data_type: str = tensor.data_type
        self.readable: bool = tensor.readable
        self.writable: bool = tensor.writable
        self.constant: bool = tensor.constant
        self.exportable_to_gpu = exportable_to_gpu

    @property
    def shape(self) -> list[int]:
        return self._native.shape

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def destroy(self) -> None:
        """Frees the memory now."""
        self._native.destroy()

    def __repr__(self) -> str:
        return f"<MLTensor {self.data_type} {self.shape}>"

    def _read(self, context: Any) -> Array:
        shape = self.shape
        memory = empty_memory(shape, self.data_type)
        context.read(self._native, memory)
        return from_memory(memory, shape, self.data_type)

    def _write(self, context: Any, data: ArrayLike) -> None:
        if list(np.shape(data)) != self.shape:
            raise ValidationError(f"Shape mismatch: expected data of shape {self.shape}, got {list(np.shape(data))}")
        context.write(self._native, to_memory(data, self.data_type))


class MLDeviceTensor(MLTensor):
    """A readable and writable tensor with methods of its own for both."""

    @property
    def device(self) -> str:
        return "cuda" if self._context.accelerated else "cpu"

    backend = device

    def read(self) -> Array:
        return self._read(self._context)

    def write(self, data: ArrayLike) -> None:
        self._write(self._context, data)
