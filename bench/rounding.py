"""Imitates each lower precision in eager PyTorch, to tell how much error it must be allowed."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import torch

from bench import zoo


def to_tf32(x: torch.Tensor) -> torch.Tensor:
    mantissa, exponent = torch.frexp(x)
    return torch.ldexp(mantissa.half().to(x.dtype), exponent)


def by_rows(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    top = torch.finfo(dtype).max if dtype.is_floating_point else torch.iinfo(dtype).max
    step = x.float().abs().amax(-1, keepdim=True).clamp_min(1e-30) / top
    levels = x / step
    return ((levels if dtype.is_floating_point else levels.round()).to(dtype).float() * step).to(x.dtype)


def by_groups(weight: torch.Tensor, bits: int, group: int) -> torch.Tensor:
    groups = weight.float().reshape(-1, math.gcd(group, weight.shape[-1]))
    lowest, highest = groups.aminmax(dim=1, keepdim=True)
    step = (highest - lowest).clamp_min(1e-30) / (2**bits - 1)
    return (((groups - lowest) / step).round() * step + lowest).reshape(weight.shape).to(weight.dtype)


ROUNDINGS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "tf32": to_tf32,
    "fp8": partial(by_rows, dtype=torch.float8_e4m3fn),
    "int8": partial(by_rows, dtype=torch.int8),
    "w8": partial(by_groups, bits=8, group=128),
    "w4": partial(by_groups, bits=4, group=32),
}


def imitate(model: torch.nn.Module, precision: str) -> Callable[..., torch.Tensor]:
    """The model, which is changed, as a function in that precision."""
    if rounded := ROUNDINGS.get(precision):
        kinds = (torch.nn.Linear, torch.nn.Conv1d, torch.nn.Conv2d) if precision == "tf32" else (torch.nn.Linear,)
        for layer in (module for module in model.modules() if isinstance(module, kinds)):
            layer.weight = torch.nn.Parameter(rounded(layer.weight.detach()))
            if precision not in ("w8", "w4"):
                layer.register_forward_pre_hook(lambda _, inputs: (rounded(inputs[0]),))
    if next(model.parameters()).dtype != torch.float32 or precision not in ("fp16", "bf16", "fp8", "int8"):
        return model
    dtype = torch.bfloat16 if precision == "bf16" else torch.float16
    zoo.convert(model, dtype)
    return lambda *inputs: model(*(x.to(dtype) if x.is_floating_point() else x for x in inputs))
