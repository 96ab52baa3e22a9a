"""How the engine reaches torch's tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from tensorweld._core import Error
from tensorweld._pytorch.gradients import Refused


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def hint(size: int | torch.SymInt) -> int:
    """A size's value in the example. Unlike `int`, this does not fix a symbolic size."""
    return size if isinstance(size, int) else size.node.hint or 0


def identity(tensor: torch.Tensor) -> tuple[Any, ...]:
    """What is equal for two tensors that are the same view of the same memory."""
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes of a dense tensor from outermost to innermost. A tensor with gaps or overlaps counts as row-major."""
    shape, strides = [hint(size) for size in tensor.shape], [hint(stride) for stride in tensor.stride()]
    row_major = list(range(len(shape)))
    # An axis of size 1 goes inside one that has the same stride.
    order = sorted(row_major, key=lambda axis: (-strides[axis], shape[axis] == 1))
    step = 1
    for axis in reversed(order):
        if shape[axis] != 1 and strides[axis] != step:
            return row_major
        step *= shape[axis]
    long_axes = [axis for axis in order if shape[axis] != 1]
    return row_major if long_axes == sorted(long_axes) else order


def is_shareable(array: np.ndarray) -> bool:
    return array.flags.writeable and all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)


def from_array(value: Any, name: str) -> torch.Tensor:
    """A tensor that shares the memory of a NumPy array or a DLPack tensor, where torch can."""
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        try:
            return torch.from_numpy(array if is_shareable(array) else array.copy())
        except (TypeError, ValueError) as error:
            raise Error(f"input '{name}': expected an array of numbers, got the dtype {array.dtype}") from error
    if hasattr(value, "__dlpack__"):
        return torch.from_dlpack(value)
    raise Error(f"input '{name}': expected a tensor, got {type(value).__name__}")


class TorchAccess:
    """What the C++ call path needs of torch, for an engine on `device`."""

    tensor_type = torch.Tensor
    host = torch.device("cpu")

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.dtypes = {dtype_name(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}
        self.dtypes["float8"] = torch.float8_e4m3fn
        # Inductor's allocators skip the dispatcher. The one for CUDA knows only the current device.
        allocators: Any = torch._C._dynamo.guards
        self.empty_on_host = self.empty_on_device = allocators._empty_strided_cpu
        self.current_stream = None
        if device.type == "cuda" and torch.cuda.is_available():
            torch.cuda.init()
            self.current_stream = torch._C._cuda_getCurrentRawStream
            self.empty_on_device = (
                allocators._empty_strided_cuda
                if torch.cuda.device_count() == 1
                else lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device=device)
            )

    @staticmethod
    def as_tensors(values: Sequence[Any], names: Sequence[str]) -> tuple[tuple[torch.Tensor, ...], bool]:
        """The values as torch tensors, and whether the caller works in NumPy."""
        pairs = zip(values, names, strict=True)
        tensors = tuple(value if isinstance(value, torch.Tensor) else from_array(value, name) for value, name in pairs)
        return tensors, bool(values) and all(isinstance(value, np.ndarray | np.generic) for value in values)

    @staticmethod
    def refusing_gradients(run: Callable[[], list[torch.Tensor]], inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """What `run` gives. If the results were simply detached, what made the inputs would silently not train."""
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
            return list(Refused.apply(run, *inputs))
        return run()

    @staticmethod
    def copied_arrays(values: Sequence[Any]) -> list[int]:
        """The places of the values of which `as_tensors` gives copies."""
        return [i for i, value in enumerate(values) if isinstance(value, np.ndarray) and not is_shareable(value)]

    @staticmethod
    def as_arrays(tensors: Sequence[torch.Tensor], names: Sequence[str]) -> list[Any]:
        for tensor, name in zip(tensors, names, strict=True):
            if tensor.dtype == torch.bfloat16:
                raise Error(f"the output '{name}' is bfloat16, which NumPy lacks; pass torch tensors")
        return [tensor.numpy() for tensor in tensors]
