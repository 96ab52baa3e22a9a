"""Descriptions of inputs, and the examples and varying sizes that they stand for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import torch
from torch.export import Dim, ShapesCollection
from torch.utils import _pytree as pytree

from tensorweld._core import Error
from tensorweld.torch import _enums

_BOUNDS = ("min_shape", "opt_shape", "max_shape")


def _as_shape(value: Any) -> tuple[int, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(size, int) for size in value):
        raise TypeError(f"expected a shape as a list or tuple of integers, got {value!r}")
    return tuple(value)


def _as_range(shapes: Sequence[Any]) -> list[tuple[int, ...]]:
    least, typical, most = map(_as_shape, shapes)
    if not len(least) == len(typical) == len(most) or any(
        not 0 <= a <= b <= c for a, b, c in zip(least, typical, most, strict=True)
    ):
        raise ValueError(f"expected min_shape <= opt_shape <= max_shape, got {least}, {typical} and {most}")
    return [least, typical, most]


class Input:
    """One input: a fixed `shape`, or `min_shape`, `opt_shape` and `max_shape`, or `profiles` of those three.

    Profiles merge into the one range that covers them all. `shared_dims={axis: name}` ties axes across inputs.
    """

    class _ShapeMode(Enum):
        STATIC = 0
        DYNAMIC = 1

    def __init__(
        self,
        shape: Sequence[int] | None = None,
        *,
        min_shape: Sequence[int] | None = None,
        opt_shape: Sequence[int] | None = None,
        max_shape: Sequence[int] | None = None,
        profiles: Sequence[Mapping[str, Sequence[int]]] = (),
        shared_dims: Mapping[int, str] | None = None,
        dtype: Any = torch.float32,
        format: Any = torch.contiguous_format,
        tensor_domain: tuple[float, float] = (0, 2),
        torch_tensor: torch.Tensor | None = None,
        name: str = "",
        shape_ranges: Sequence[Mapping[str, Sequence[int]]] = (),
        is_shape_tensor: bool = False,
    ) -> None:
        if is_shape_tensor:
            raise Error("an input cannot be a shape tensor; have the model read the size from another input's shape")
        profiles = profiles or shape_ranges
        bounds = [bound for bound in (min_shape, opt_shape, max_shape) if bound is not None]
        if len(bounds) not in (0, 3) or (shape is not None) + bool(bounds) + bool(profiles) != 1:
            raise ValueError("expected either a shape, or all of min_shape, opt_shape and max_shape, or profiles")
        self.shape: Any
        if shape is not None:
            self.shape, self.shape_mode = _as_shape(shape), Input._ShapeMode.STATIC
        else:
            given = [[p.get(key, p.get(key[:3])) for key in _BOUNDS] for p in profiles] or [list(bounds)]
            leasts, typicals, mosts = zip(*map(_as_range, given), strict=True)
            merged = tuple(map(min, *leasts, leasts[0])), typicals[0], tuple(map(max, *mosts, mosts[0]))
            self.shape, self.shape_mode = dict(zip(_BOUNDS, merged, strict=True)), Input._ShapeMode.DYNAMIC
        self.shared_dims = dict(shared_dims or enumerate(getattr(min_shape, "_fields", ())))
        self.dtype, self.format = _enums.dtype(dtype), _enums.memory_format(format)
        self.tensor_domain, self.torch_tensor, self.name = tensor_domain, torch_tensor, name

    def __repr__(self) -> str:
        return f"Input(shape={self.shape}, dtype={self.dtype}, format={self.format})"

    @classmethod
    def from_tensor(cls, t: torch.Tensor, disable_memory_format_check: bool = False) -> Input:
        is_last = not t.is_contiguous() and t.is_contiguous(memory_format=torch.channels_last)
        layout = torch.channels_last if is_last else torch.contiguous_format
        return cls(t.shape, dtype=t.dtype, format=layout, torch_tensor=t)

    @classmethod
    def from_tensors(cls, ts: Sequence[torch.Tensor], disable_memory_format_check: bool = False) -> list[Input]:
        return [cls.from_tensor(t) for t in ts]

    def example_tensor(self, optimization_profile_field: str | None = None) -> torch.Tensor:
        """Random values in `tensor_domain`. For a range, name the shape: "min_shape", "opt_shape" or "max_shape"."""
        is_range = isinstance(self.shape, dict)
        if optimization_profile_field not in (_BOUNDS if is_range else [None]):
            expected = f"one of {', '.join(_BOUNDS)}" if is_range else "no field for a fixed shape"
            raise ValueError(f"expected {expected}, got {optimization_profile_field!r}")
        values = torch.empty(self.shape[optimization_profile_field] if is_range else self.shape)
        # A generator of its own leaves the program's random numbers as they were.
        values.uniform_(*self.tensor_domain, generator=torch.Generator())
        return values.to(self.dtype.value or torch.float32).contiguous(memory_format=self.format.value)

    def _varying_axes(self, shared: dict[str, Any]) -> dict[int, Any]:
        axes = {}
        for axis, (least, most) in enumerate(zip(self.shape["min_shape"], self.shape["max_shape"], strict=True)):
            if least == most:
                continue
            # A named size must hold over its whole range with no condition, but only it may be 0.
            name = self.shared_dims.get(axis) or (f"size_{len(shared)}" if least == 0 else None)
            axes[axis] = (
                shared.setdefault(name, Dim(name, min=least, max=most)) if name else Dim.DYNAMIC(min=least, max=most)
            )
        return axes


def examples(
    inputs: Any, arg_inputs: Any, kwarg_inputs: Mapping[str, Any] | None, device: torch.device
) -> tuple[tuple[Any, ...], dict[str, Any], ShapesCollection | None]:
    """Arguments and keyword arguments with a tensor for each `Input`, and the sizes that vary, if any do."""
    if inputs is not None and arg_inputs is not None:
        raise AssertionError("expected inputs or arg_inputs, got both")
    given = arg_inputs if inputs is None else inputs
    if given is None and not kwarg_inputs:
        raise AssertionError("expected inputs, arg_inputs or kwarg_inputs, got none")
    shapes, shared = ShapesCollection(), dict[str, Any]()

    def example(spec: Input) -> torch.Tensor:
        if spec.shape_mode is Input._ShapeMode.STATIC:
            return spec.example_tensor().to(device) if spec.torch_tensor is None else spec.torch_tensor
        tensor = spec.example_tensor("opt_shape").to(device)
        shapes[tensor] = spec._varying_axes(shared)
        return tensor

    args = tuple(given) if isinstance(given, list | tuple) else () if given is None else (given,)
    args, kwargs = pytree.tree_map_only(Input, example, (args, dict(kwarg_inputs or {})))
    return args, kwargs, shapes if len(shapes) else None
