"""Lowers the precision of a float32 model's products."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace

import torch
from torch.fx import GraphModule, Node

from tensorweld._pytorch.refusals import operator_name
from tensorweld._pytorch.traced import Traced

_PRODUCTS = {
    *("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "scaled_dot_product_attention", "convolution"),
    *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)),
}


def narrow_products(traced: Traced, dtype: torch.dtype, is_excluded: Callable[[Node], bool]) -> Traced:
    """The graph with matrix products, convolutions and attention in `dtype`. Every other value keeps its type."""
    module = copy.deepcopy(traced.module)
    for region in module.modules():
        for node in list(region.graph.nodes) if isinstance(region, GraphModule) else []:
            is_product = node.op == "call_function" and operator_name(node.target).partition(".")[0] in _PRODUCTS
            if is_product and _is_float32(node) and not is_excluded(node):
                _narrow(node, dtype)
    return replace(traced, module=module)


def _is_float32(node: Node) -> bool:
    return getattr(node.meta.get("val"), "dtype", None) == torch.float32


def _narrow(node: Node, dtype: torch.dtype) -> None:
    def cast(source: Node, to: torch.dtype) -> Node:
        made = node.graph.call_function(torch.ops.aten._to_copy.default, (source,), {"dtype": to})
        made.meta = node.meta | {"val": source.meta["val"].to(to)}
        return made

    with node.graph.inserting_before(node):
        # Attention's mask stays wide: float32's lowest value would become minus infinity.
        operands = [operand for operand in node.args[:3] if isinstance(operand, Node) and _is_float32(operand)]
        for operand in dict.fromkeys(operands):
            node.replace_input_with(operand, cast(operand, dtype))
    with node.graph.inserting_after(node):
        wide = cast(node, torch.float32)
    node.replace_all_uses_with(wide, lambda user: user is not wide)
    node.meta["val"] = node.meta["val"].to(dtype)
