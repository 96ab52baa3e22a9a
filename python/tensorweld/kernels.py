"""CUDA kernels for custom operators, which then run inside an engine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorweld._core import Error

__all__ = ["Launch", "register"]


@dataclass(frozen=True)
class Launch:
    """How to launch a kernel. The grid and the scalars may be arithmetic on the sizes of tensors."""

    grid: Any  # The blocks along x, or along up to three axes.
    threads: int  # In a block, along x.
    scalars: Sequence[Any] = ()  # The kernel's parameters after its pointers.
    shared_bytes: int = 0  # Dynamic shared memory.


@dataclass(frozen=True)
class Kernel:
    name: str
    source: str
    launch: Callable[..., Launch]


_registered: dict[str, Kernel] = {}


def register(operator: str, source: str, name: str) -> Callable[[Callable[..., Launch]], Callable[..., Launch]]:
    """Gives the operator "library::name", or "library::name.overload", the `__global__` function `name` of `source`.

    The function takes a pointer to each tensor argument, then to each result, then the scalars. It decorates a function
    that takes the operator's arguments, with tensors that have shapes and no values, and gives a `Launch`.
    """
    library, separator, rest = operator.partition("::")
    if not (library and separator and rest):
        raise Error(f"expected an operator's name as 'library::name', got '{operator}'")

    def decorate(launch: Callable[..., Launch]) -> Callable[..., Launch]:
        _registered[f"{library}.{rest if '.' in rest else rest + '.default'}"] = Kernel(name, source, launch)
        return launch

    return decorate


def kernel_of(operator: Any) -> Kernel | None:
    """What has been registered for one of PyTorch's overloads."""
    return _registered.get(str(operator))
