"""From a translated graph and the model's tensors to an engine."""

from __future__ import annotations

from typing import Any

import torch

from tensorweld import _core
from tensorweld._engine import Engine
from tensorweld._pytorch.capture import Captured
from tensorweld._pytorch.tensors import TorchAccess


def _home(captured: Captured) -> torch.device:
    """The first device other than the CPU that holds a tensor of the model or of the example."""
    devices = [source.stored.device for source in captured.sources if source.stored is not None]
    devices += [port.device for port in captured.convention.inputs]
    return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))


def _dense(tensor: Any, order: list[int], device: torch.device) -> torch.Tensor:
    """A weight in memory order and aligned, on the host or on `device`."""
    dense: torch.Tensor = tensor.permute(order).contiguous().to(device if tensor.is_cuda else "cpu")
    return dense if dense.data_ptr() % _core.ALIGNMENT == 0 else dense.clone()


def build(captured: Captured, backend: str, device: Any, capability: int | None = None) -> Engine:
    home = _home(captured)
    # As in torch, "cuda" alone does not mean the first GPU when the model is on another.
    wanted = None if device is None else str(home if str(device) == home.type else device)
    placement = _core.Placement(backend, wanted, str(home))
    target = torch.device(placement.device)

    translation = captured.translation
    inputs = [captured.sources[i] for i in translation.input_sources]
    weights = [
        _dense(captured.sources[i].stored, captured.sources[i].order, target) for i in translation.weight_sources
    ]
    if any(weight.is_cuda for weight in weights):
        torch.cuda.synchronize(target)
    built = translation.build(
        _core.Boundary([source.order for source in inputs], captured.output_orders, captured.conditions),
        [(weight.data_ptr(), weight.is_cuda) for weight in weights],
        placement,
        capability,
    )
    state = [source.stored for source in inputs if source.stored is not None]
    return Engine(built, TorchAccess(target), captured.convention, state)
