"""From a translated graph and the model's tensors to an engine."""

from __future__ import annotations

from typing import Any

import torch

from tensorweld import _core
from tensorweld._engine import Engine
from tensorweld._pytorch.convention import Convention
from tensorweld._pytorch.handover import Handover
from tensorweld._pytorch.tensors import TorchAccess


def place(backend: str, device: Any, home: torch.device) -> _core.Placement:
    # As in torch, "cuda" alone does not mean the first GPU when the model is on another.
    wanted = None if device is None else str(home if str(device) == home.type else device)
    return _core.Placement(backend, wanted, str(home))


def _dense(tensor: Any, order: list[int], device: torch.device) -> torch.Tensor:
    """A weight in memory order and aligned, on the host or on `device`."""
    dense: torch.Tensor = tensor.permute(order).contiguous().to(device if tensor.is_cuda else "cpu")
    return dense if dense.data_ptr() % _core.ALIGNMENT == 0 else dense.clone()


def build(
    handover: Handover, placement: _core.Placement, conditions: list[_core.Condition], capability: int | None = None
) -> tuple[_core.Built, TorchAccess, list[torch.Tensor]]:
    """The built graph, its access to torch, and the stored tensors that it writes."""
    target, translation, sources = torch.device(placement.device), handover.translation, handover.sources
    inputs = [sources[i] for i in translation.input_sources]
    weights = [_dense(sources[i].stored, sources[i].order, target) for i in translation.weight_sources]
    if any(weight.is_cuda for weight in weights):
        torch.cuda.synchronize(target)
    built = translation.build(
        _core.Boundary([source.order for source in inputs], handover.output_orders, conditions),
        [(weight.data_ptr(), weight.is_cuda) for weight in weights],
        placement,
        capability,
    )
    return built, TorchAccess(target), [source.stored for source in inputs if source.stored is not None]


def build_engine(
    handover: Handover, convention: Convention, placement: _core.Placement, capability: int | None = None
) -> Engine:
    built, access, state = build(handover, placement, handover.sizes.conditions(), capability)
    return Engine(built, access, convention, state)
