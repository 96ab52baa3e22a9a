"""The helpers with which Torch-TensorRT's programs compare results."""

from __future__ import annotations

import torch

COSINE_THRESHOLD = 0.99
RTOL = ATOL = 5e-3


def cosine_similarity(gt_tensor: torch.Tensor, pred_tensor: torch.Tensor) -> float:
    """Of two tensors taken as vectors. Two that are zero throughout count as alike."""
    a, b = gt_tensor.detach().flatten().double(), pred_tensor.detach().flatten().double()
    return float(torch.nn.functional.cosine_similarity(a, b, dim=0)) if a.any() or b.any() else 1.0
