"""From a translated graph and the model's tensors to an engine."""

from __future__ import annotations

from typing import Any

import torch

from tensorweld import _core
from tensorweld._engine import Engine
from tensorweld._pytorch.convention import Convention
from tensorweld._pytorch.handover import Handover
from tensorweld._pytorch.tensors import TorchAccess


def build_options(backend: str, device: Any, home: torch.device, **keywords: Any) -> _core.BuildOptions:
    # As in torch, "cuda" alone does not mean the first GPU when the model is on another.
    wanted = None if device is None else str(home if str(device) == home.type else device)
    return _core.BuildOptions(backend, wanted, str(home), **keywords)


def _dense(tensor: Any, order: list[int], device: torch.device) -> torch.Tensor:
    """A weight in memory order and aligned, on the host or on `device`."""
    dense: torch.Tensor = tensor.permute(order).contiguous().to(device if tensor.is_cuda else "cpu")
    return dense if dense.data_ptr() % _core.ALIGNMENT == 0 else dense.clone()


def build(
    handover: Handover, options: _core.BuildOptions, conditions: list[_core.Condition]
) -> tuple[_core.Built, TorchAccess, list[torch.Tensor]]:
    """The built graph, its access to torch, and the stored tensors that it writes."""
    target, translation, sources = torch.device(options.device), handover.translation, handover.sources
    inputs = [sources[i] for i in translation.input_sources]
    weights = [_dense(sources[i].stored, sources[i].order, target) for i in translation.weight_sources]
    if any(weight.is_cuda for weight in weights):
        torch.cuda.synchronize(target)
    if target.type == "cuda":
        switches: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn.conv]  # type: ignore[attr-defined]
        translation.allow_tf32(*(switch.fp32_precision == "tf32" for switch in switches))
    built = translation.build(
        _core.Boundary([source.order for source in inputs], handover.output_orders, conditions),
        [(weight.data_ptr(), weight.is_cuda) for weight in weights],
        options,
    )
    return built, TorchAccess(target), [source.stored for source in inputs if source.stored is not None]


def build_engine(handover: Handover, convention: Convention, options: _core.BuildOptions) -> Engine:
    built, access, state = build(handover, options, handover.sizes.conditions())
    return Engine(built, access, convention, state)
