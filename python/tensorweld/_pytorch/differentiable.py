"""One of Dynamo's graphs through which gradients can flow. Its guards keep that so for every call."""

from __future__ import annotations

import copy
import operator
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tensorweld import _core
from tensorweld._pytorch.gradients import Recomputation, Tensors, aliases
from tensorweld._pytorch.refusals import operator_name
from tensorweld.kernels import kernel_of


def _tensors(nodes: Any) -> dict[int, torch.Tensor]:
    """By their places, as they are at the end of a call."""
    values = (node.meta.get("example_value") if isinstance(node, Node) else None for node in nodes)
    return {place: value for place, value in enumerate(values) if isinstance(value, torch.Tensor)}


def _memory(tensor: torch.Tensor) -> Any:
    return tensor.untyped_storage() if tensor.layout is torch.strided else id(tensor)


def _picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _may_vary(node: Node) -> bool:
    """Whether it may give something else a second time."""
    if not isinstance(op := node.target, torch._ops.OpOverload):
        return False
    if torch.Tag.nondeterministic_seeded in op.tags:  # Attention is, whatever its dropout.
        schema = op._schema.arguments
        given: dict[str, Any] = {each.name: each.default_value for each in schema} | dict(node.kwargs)
        given |= {each.name: x for each, x in zip(schema, node.args, strict=False)}
        return bool(given.get("dropout_p") != 0)
    return op.namespace not in ("aten", "prims") and not (_core.is_supported(operator_name(op)) or kernel_of(op))


class Differentiable:
    @classmethod
    def of(cls, graph: GraphModule, example: Sequence[Any]) -> Differentiable | None:
        """None if a call leaves nothing that leads to a gradient."""
        inputs, results = (
            _tensors(graph.graph.find_nodes(op="placeholder")),
            _tensors(graph.graph.output_node().args[0]),
        )
        switches = graph.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        if not torch.is_grad_enabled() and not any(node.args[0] for node in switches):
            return None
        # An input that is written may have become a part of autograd's graph.
        if any(x.requires_grad for x in results.values()) or any(x.grad_fn for x in inputs.values()):
            return cls(graph, example, inputs, results)
        return None

    def __init__(
        self, graph: GraphModule, example: Sequence[Any], inputs: dict[int, Any], results: dict[int, Any]
    ) -> None:
        self._eager = GraphModule(graph, copy.deepcopy(graph.graph)).forward  # Compiling changes the graph.
        self._tensors = [place for place, x in enumerate(example) if isinstance(x, torch.Tensor)]
        self._numbers = [place for place, x in enumerate(example) if not isinstance(x, torch.Tensor)]
        self._weights: list[int] = []
        uses = Counter(map(_memory, results.values()))
        constant = [place for place, x in results.items() if not x.requires_grad]
        self._recomputation = Recomputation(constant, [place for place, x in results.items() if uses[_memory(x)] > 1])
        self._obstacle = None if torch.is_grad_enabled() else "turns them on itself"
        if {_memory(x) for x in results.values() if x.requires_grad} & set(map(_memory, inputs.values())):
            self._obstacle = "gives a view of an input"

    def note(self, functional: GraphModule, writes: bool, weights: Collection[int]) -> None:
        """Takes what shows only in the graph of ATen's operators."""
        self._weights = sorted(weights)
        graphs = [part.graph for part in functional.modules() if isinstance(part, GraphModule)]
        if culprit := next((node for graph in graphs for node in graph.nodes if _may_vary(node)), None):
            self._obstacle = f"has {operator_name(culprit.target)}, which may not give the same twice"
        if writes:
            self._obstacle = "writes to an input or a buffer"

    def around(self, run: Callable[..., Any], freeze: bool) -> Callable[..., Any]:
        """What gives the results of `run`, with gradients."""
        if self._obstacle:
            warnings.warn(
                f"tensorweld leaves a graph to PyTorch, since gradients are on and it {self._obstacle}; "
                "for inference, use eval() and torch.no_grad()",
                stacklevel=2,
            )
            return self._eager
        places = [place for place in self._tensors if place not in self._weights]
        pick_inputs, pick_weights, pick_numbers = map(_picker, (places, self._weights, self._numbers))

        def again(given: Sequence[Any], inputs: Tensors, weights: Tensors) -> tuple[Any, Tensors]:
            if freeze and any(weight.requires_grad for weight in weights):
                raise _core.Error("frozen weights cannot be trained; use requires_grad_(False), or leave freeze out")
            weights = aliases(weights)
            arguments = dict(zip(self._numbers + places + self._weights, [*given, *inputs, *weights], strict=True))
            return self._eager(*map(arguments.get, range(len(arguments)))), weights

        recompute = self._recomputation.call

        def call(*arguments: Any) -> Any:
            eager = partial(again, pick_numbers(arguments))
            return recompute(run, arguments, eager, pick_inputs(arguments), pick_weights(arguments))

        return call
