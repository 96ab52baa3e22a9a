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


def mistyped_results(node: Node) -> list[Node]:
    """Tracing gives the inverse and the counts of `unique` the dtype of its values, where they are int64."""
    if operator_name(node.target) not in ("_unique", "_unique2", "unique_dim", "unique_consecutive"):
        return []
    return [user for user in node.users if user.args[1:] != (0,) and user.meta["val"].dtype != torch.int64]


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
