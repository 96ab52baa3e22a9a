"""The back end of `torch.compile`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext
from torch.fx import GraphModule

from tensorweld._core import Error
from tensorweld._pytorch.decompose import core_decompositions
from tensorweld._pytorch.differentiable import Differentiable
from tensorweld._pytorch.partition import Partition, as_traced
from tensorweld._pytorch.pipeline import Options
from tensorweld._pytorch.refusals import operator_name
from tensorweld._pytorch.traced import Traced

_OPTIONS = ("backend", "device", "freeze", "precision", "require_full_compilation", "tune")
_TRANSFORM_DEPTHS = {torch._C._functorch._grad_increment_nesting: 1, torch._C._functorch._grad_decrement_nesting: -1}


def backend(
    graph: GraphModule, example: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`torch.compile(backend="tensorweld")`. Every mode is the same: each compiled part is one CUDA graph already."""
    given = dict(options or {})
    if unknown := given.keys() - _OPTIONS:
        raise Error(f"expected options among {', '.join(_OPTIONS)}, got {', '.join(sorted(unknown))}")
    freeze = given.pop("freeze", False)
    return compile_graph(graph, example, Options(**given), freeze)


def compile_graph(graph: GraphModule, example: Sequence[Any], options: Options, freeze: bool) -> Callable[..., Any]:
    """Compiles one of Dynamo's graphs."""
    direct: list[_Runner] = []
    differentiable = Differentiable.of(graph, example)
    gradients_after = _drop_gradient_switches(graph)

    def compiler(functional: GraphModule, inputs: Sequence[Any]) -> Callable[[list[Any]], Any]:
        _tie_attention_lengths(functional)
        metadata: Any = TracingContext.get().fw_metadata
        weights = set(metadata.static_input_indices) - set(metadata.mutated_inp_runtime_indices)
        if differentiable:
            writes = bool(metadata.mutated_inp_runtime_indices)
            differentiable.note(functional, writes, weights if len(inputs) == len(example) else ())
        traced = Traced(functional, [node.name for node in functional.graph.find_nodes(op="placeholder")])
        runner = _Runner(
            options.rewrite(traced) if options.rewrite else traced, options, sorted(weights) if freeze else []
        )
        if len(inputs) == len(example) and _needs_no_wrappers(metadata):
            direct.append(runner)
        return make_boxed_func(runner.run)

    table = {op: rule for op, rule in core_decompositions().items() if str(op) not in options.left_to_pytorch}
    with torch.no_grad():
        wrapped = aot_autograd(fw_compiler=compiler, decompositions=table)(graph, example)
    run: Callable[..., Any] = direct[0].run if direct else wrapped
    if differentiable:
        run = differentiable.around(run, freeze)
    if gradients_after is None:
        return run

    def run_and_switch(*arguments: Any) -> Any:
        results = run(*arguments)
        torch.set_grad_enabled(gradients_after)
        return results

    return run_and_switch


def _drop_gradient_switches(graph: GraphModule) -> bool | None:
    """The end of a `no_grad` block would turn gradients on for the rest. Gives the mode that the graph leaves.

    Only within a transform such as `torch.func.grad` does the mode decide values, so there it is kept.
    """
    switch, first = torch._C._set_grad_enabled, torch.is_grad_enabled()
    mode, depth = first, 0
    for node in list(graph.graph.nodes):
        if node.target is switch:
            mode = bool(node.args[0])
            if depth == 0:
                graph.graph.erase_node(node)
        elif step := _TRANSFORM_DEPTHS.get(node.target):
            depth += step
            with graph.graph.inserting_after(node):
                graph.graph.call_function(switch, (mode and depth > 0,))
        elif depth == 0 and node.kwargs.get("create_graph"):
            node.update_kwarg("create_graph", False)
    graph.recompile()
    return None if mode == first else mode


def _needs_no_wrappers(metadata: Any) -> bool:
    """Whether AOTAutograd's wrappers, which take longer than a small engine's call, would only pass values on."""
    tensors = (*metadata.subclass_inp_meta, *metadata.subclass_fw_graph_out_meta)
    return not (
        metadata.mutated_inp_runtime_indices
        or metadata.num_outputs_aliased
        or metadata.num_intermediate_bases
        or metadata.dynamic_outputs
        or metadata.tokens
        or any(type(each).__name__ != "PlainTensorMeta" for each in tensors)
    )


def _tie_attention_lengths(graph: GraphModule) -> None:
    """Keys and values from a cache have a length each, and tracing attention does not record that they are equal."""
    for node in graph.graph.nodes:
        if node.op == "call_function" and operator_name(node.target).startswith("_scaled_dot_product"):
            keys, values = (operand.meta["val"] for operand in node.args[1:3])
            bool(keys.shape[-2] == values.shape[-2])  # Asking makes it one of Dynamo's guards.


class _Runner:
    """Builds at the first call. Weights are inputs like any other, except those at the places in `frozen`.

    Dynamo gives one graph to every block of the same structure, so each set of frozen weights gets its own build.
    """

    def __init__(self, traced: Traced, options: Options, frozen: list[int]) -> None:
        self._traced, self._options, self._frozen = traced, options, frozen
        self._live = sorted(set(range(len(traced.names))) - set(frozen))
        # An entry keeps its weights, so that no others can take their addresses.
        self._built: dict[tuple[int, ...], tuple[Callable[..., Any], object]] = {}
        self._lock = threading.Lock()

    def run(self, *arguments: Any) -> Any:
        key = tuple([arguments[place].data_ptr() for place in self._frozen]) if self._frozen else ()
        if key not in self._built:
            with self._lock:
                if key not in self._built:
                    self._built[key] = self._build(arguments)
        return self._built[key][0](*([arguments[place] for place in self._live] if key else arguments))

    def _build(self, arguments: Sequence[Any]) -> tuple[Callable[..., Any], object]:
        traced = replace(self._traced, stored={place: arguments[place].detach() for place in self._frozen})
        partition = Partition(traced, self._options.for_model(traced).left_to_pytorch)
        partition.announce(self._options.allows_fallback)
        run = partition.build(self._options.for_build(traced)).forward
        return as_traced(run) if partition.refusals else run, traced.stored
