"""What `accelerate` leaves among a module's attributes, and the module without it."""

from __future__ import annotations

import contextlib
import functools
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from types import MethodType
from typing import Any

import torch


class Hook:
    """Stands in for a method of one module."""

    original: Callable[..., Any]


def own_forward(module: torch.nn.Module) -> Callable[..., Any]:
    forward = module.forward
    return forward.original if isinstance(forward, Hook) else forward


def compute_dtype(module: torch.nn.Module) -> torch.dtype | None:
    """That to which diffusers' layerwise casting converts its weights for each call, if that is its only hook."""
    hooks = getattr(vars(module).get("_diffusers_hook"), "hooks", {})
    return hooks["layerwise_casting"].compute_dtype if list(hooks) == ["layerwise_casting"] else None


def _casting_forward(module: Any, dtype: torch.dtype, *args: Any, **kwargs: Any) -> Any:
    """Layerwise casting that leaves the stored weights alone, so that it can be traced."""
    stored = dict(module._parameters)
    module._parameters.update({name: x.to(dtype) for name, x in stored.items() if x is not None})
    try:
        return type(module).forward(module, *args, **kwargs)
    finally:
        module._parameters.update(stored)


@contextlib.contextmanager
def keeping_stored_weights(modules: Iterable[torch.nn.Module]) -> Iterator[None]:
    """Layerwise casting converts them there and back in each eager call, which would look like an assignment."""
    holders = [each for part in modules if compute_dtype(part) for each in (part._parameters, part._buffers)]
    stored = [(holder, name, x, x.data) for holder in holders for name, x in holder.items() if x is not None]
    yield
    for holder, name, tensor, data in stored:
        holder[name], tensor.data = tensor, data  # type: ignore[assignment]


def rebound(value: Any, module: torch.nn.Module, copy: torch.nn.Module) -> Any:
    """An attribute of a module, for a copy of it that is not accelerated."""
    value = value.original if isinstance(value, Hook) else value
    return MethodType(value.__func__, copy) if isinstance(value, MethodType) and value.__self__ is module else value


def twin_of(root: torch.nn.Module, forward: Callable[..., Any]) -> torch.nn.Module:
    """New modules around the same tensors. Tracing swaps a module's weights, which other threads must not see.

    The root gets `forward`, and so none of the wrappers that have been put around its own since.
    """
    twins = {module: object.__new__(type(module)) for module in root.modules()}
    for module, twin in twins.items():
        for name, value in (vars(module) | ({"forward": forward} if module is root else {})).items():
            value = rebound(value, module, twin)
            vars(twin)[name] = value.copy() if type(value) in (dict, OrderedDict, list, set) else value
        if dtype := compute_dtype(module):
            twin.forward = functools.partial(_casting_forward, twin, dtype)
        twin._modules.update({name: twins[child] for name, child in module._modules.items() if child is not None})
    return twins[root]
