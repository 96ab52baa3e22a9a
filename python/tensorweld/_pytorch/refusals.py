"""Operations that cannot be compiled, in the words that users know them by."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node


def operator_name(target: Any) -> str:
    """'add.Tensor' or 'relu' for ATen's operators, and the full name for others."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target).removeprefix("aten.").removesuffix(".default")
    return str(getattr(target, "__name__", target))


def is_check(node: Node) -> bool:
    """Whether it only asserts something."""
    name = operator_name(node.target)
    return node.op == "call_function" and ("_assert" in name or name.startswith("sym_constrain_range"))


def true_dtypes(node: Node) -> dict[int, torch.dtype]:
    """Of the results to which tracing wrongly gives the dtype of the input, by their places."""
    name = operator_name(node.target)
    if name == "bincount":
        weights = node.args[1] if len(node.args) > 1 else node.kwargs.get("weights")
        if not isinstance(weights, Node):
            return {0: torch.int64}
        return {0: torch.float32 if weights.meta["val"].dtype == torch.float32 else torch.float64}
    is_unique = name in ("_unique", "_unique2", "unique_dim", "unique_consecutive")
    return {1: torch.int64, 2: torch.int64} if is_unique else {}


def mistyped_results(node: Node) -> list[Node]:
    """The nodes of its results that are traced in a dtype which they do not have."""
    if not (dtypes := true_dtypes(node)):
        return []
    is_one = isinstance(node.meta["val"], torch.Tensor)
    results: dict[Node, Any] = {node: 0} if is_one else {user: user.args[1] for user in node.users}
    return [r for r, place in results.items() if place in dtypes and r.meta["val"].dtype != dtypes[place]]


def layer_name(node: Node) -> str:
    stack = node.meta.get("nn_module_stack")
    return (next(reversed(stack.values()))[0] if stack else "") or node.name


@dataclass(frozen=True)
class Refusal:
    node: Node
    reason: str

    @property
    def operator(self) -> str:
        name = operator_name(self.node.target)
        if name.startswith("auto_functionalized"):  # PyTorch's wrapper around a custom operator that writes in place.
            return str(self.node.args[0])
        if name.startswith("prims."):  # PyTorch's lowest level.
            return str(self.node.meta.get("original_aten", self.node.target))
        return str(self.node.target) if isinstance(self.node.target, torch._ops.OpOverload) else name


def describe(heading: str, refusals: Iterable[Refusal]) -> str:
    """Every refused operator, one a line."""
    layers = defaultdict(list)
    for refusal in dict.fromkeys(refusals):
        layers[refusal.operator, refusal.reason].append(layer_name(refusal.node))
    lines = [
        f"  {name} in '{where[0]}'{f' and {len(where) - 1} more' if len(where) > 1 else ''}: {reason}"
        for (name, reason), where in layers.items()
    ]
    return "\n".join([heading, *lines])
