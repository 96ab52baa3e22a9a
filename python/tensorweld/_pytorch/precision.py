"""What lowering the precision needs of PyTorch: samples of a model's inputs, and Torch-TensorRT's autocast."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from tensorweld import _core
from tensorweld._calibration import add_sample, calls_of
from tensorweld._pytorch.convention import Convention
from tensorweld._pytorch.export import Example, as_arguments
from tensorweld._pytorch.handover import Handover
from tensorweld._pytorch.refusals import operator_name
from tensorweld._pytorch.traced import Traced

_PRODUCTS = {
    *("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "scaled_dot_product_attention", "convolution"),
    *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)),
}


@dataclass(frozen=True)
class Samples:
    """The call on which a precision's error is measured, and those from which it takes its scales."""

    example: Example | None
    calibration: Iterable[Any] | None = None  # Each in a form that `example_inputs` can have.

    @classmethod
    def of(cls, program: ExportedProgram, inputs: Any, kwargs: Any, calibration: Iterable[Any] | None) -> Samples:
        given = inputs is not None or kwargs is not None
        example = as_arguments(inputs, kwargs) if given else program.example_inputs
        has_values = not any(isinstance(x, torch.Tensor) and (x.is_meta or is_fake(x)) for x in tree_leaves(example))
        return cls(example if has_values else None, calibration)

    def add_to(self, options: _core.BuildOptions, handover: Handover, convention: Convention) -> None:
        sources = [handover.sources[i] for i in handover.translation.input_sources]
        state = [source.stored for source in sources if source.stored is not None]
        if self.example:
            add_sample(options, [*convention.flatten(*self.example), *state], calibrates=False)
        for call in calls_of(self.calibration):
            add_sample(options, [*convention.flatten(*as_arguments(call, None)), *state], calibrates=True)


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
