"""What `accelerate` leaves among a module's attributes, and the module without it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch


class Hook:
    """Stands in for a method of one module."""

    original: Callable[..., Any]


def own_forward(module: torch.nn.Module) -> Callable[..., Any]:
    forward = module.forward
    return forward.original if isinstance(forward, Hook) else forward


def twin_of(root: torch.nn.Module) -> torch.nn.Module:
    """New modules around the same tensors. Tracing swaps a module's weights, which other threads must not see."""
    twins = {module: object.__new__(type(module)) for module in root.modules()}
    for module, twin in twins.items():
        for name, value in vars(module).items():
            value = value.original if isinstance(value, Hook) else value
            if isinstance(value, MethodType) and value.__self__ is module:
                value = MethodType(value.__func__, twin)
            vars(twin)[name] = value.copy() if type(value) in (dict, OrderedDict, list, set) else value
        twin._modules.update({name: twins[child] for name, child in module._modules.items() if child is not None})
    return twins[root]
