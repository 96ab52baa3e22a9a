"""The grouped product of a mixture of experts, spelled out where that costs little more than the product itself."""

from __future__ import annotations

from typing import Any

import torch

from tensorweld._pytorch.tensors import hint

GROUPED_PRODUCTS = ("aten._grouped_mm.default", "transformers.grouped_mm_fallback.default")
# Each row meets every expert, or has its own copy of one. Beyond this many, PyTorch's kernel is the faster way.
_MOST_REPEATS = 16


def grouped_product(
    rows: torch.Tensor, experts: torch.Tensor, offs: torch.Tensor | None = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    """Rows [S, K] times experts [E, K, N]. The rows of each expert end at its offset."""
    if (rows.dim(), experts.dim()) != (2, 3) or offs is None or bias is not None or out_dtype is not None:
        return NotImplemented
    count, row_count = experts.shape[0], hint(rows.shape[0])
    if min(count, row_count) > _MOST_REPEATS:
        return NotImplemented
    owners = (torch.arange(rows.shape[0], device=rows.device)[:, None] >= offs).sum(1)
    if row_count < count:
        products = (rows[:, None] @ experts[owners.clamp(max=count - 1)])[:, 0]
        return torch.where(owners[:, None] < count, products, 0)
    is_own = owners[:, None] == torch.arange(count, device=rows.device)
    return torch.where(is_own[..., None], rows[:, None], 0).flatten(1) @ experts.flatten(0, 1)
