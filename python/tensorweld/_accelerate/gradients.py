"""Keeps `backward` right for a call made without `torch.no_grad()`, which seldom means that gradients are wanted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

Flat = Callable[..., Sequence[torch.Tensor]]


class Recomputed(torch.autograd.Function):
    """The engine's results. Asked for gradients, it has PyTorch make the call again."""

    @staticmethod
    def forward(ctx: Any, engine: Flat, eager: Flat, input_count: int, *tensors: torch.Tensor) -> Any:
        ctx.eager, ctx.input_count = eager, input_count
        ctx.save_for_backward(*tensors)
        return tuple(engine(*tensors[:input_count]))

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        saved, count, is_nested = ctx.saved_tensors, ctx.input_count, torch.is_grad_enabled()
        with torch.enable_grad():
            pairs = [pair for pair in zip(ctx.eager(*saved[:count]), gradients, strict=True) if pair[0].requires_grad]
            results, given = [result for result, _ in pairs], [gradient for _, gradient in pairs]
            found = torch.autograd.grad(results, saved[count:], given, create_graph=is_nested, allow_unused=True)
        return *[None] * (3 + count), *found
