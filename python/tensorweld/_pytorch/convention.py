"""Between a model's nested arguments and results, and the engine's flat lists of tensors."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind, TensorArgument
from torch.utils import _pytree as pytree

from tensorweld._core import Error
from tensorweld._pytorch.tensors import memory_order


@dataclass
class Port:
    name: str
    device: torch.device
    leaf: int  # Its place among the flattened arguments or results.
    order: list[int]  # Its axes as they lie in memory.


def _is_same(value: Any, expected: Any) -> bool:
    return value is expected or (type(value) is type(expected) and value == expected)


def _output_name(path: Sequence[Any]) -> str:
    """'logits' or 'extra.z' under keys, and 'output' or 'output.1' otherwise."""
    parts = [str(astuple(step)[0]) for step in path]
    return ".".join(parts if path and not isinstance(path[0], pytree.SequenceKey) else ["output", *parts])


class Convention:
    """How the captured model is called. An argument may be given by position or by name, whichever the example did."""

    def __init__(self, program: ExportedProgram, signature: inspect.Signature | None) -> None:
        self._in_spec, self._out_spec = program.call_spec.in_spec, program.call_spec.out_spec
        values = {node.name: node.meta.get("val") for node in program.graph.nodes}
        specs = program.graph_signature
        inputs = [spec.arg for spec in specs.input_specs if spec.kind == InputKind.USER_INPUT]
        outputs = [spec.arg for spec in specs.output_specs if spec.kind == OutputKind.USER_OUTPUT]
        for argument in (*inputs, *outputs):
            if not isinstance(argument, TensorArgument) and not hasattr(argument, "value"):
                raise Error(f"expected tensors and constants as inputs and outputs, but '{argument.name}' varies")

        self.inputs = [
            Port(arg.name, values[arg.name].device, i, memory_order(values[arg.name]))
            for i, arg in enumerate(inputs)
            if isinstance(arg, TensorArgument)
        ]
        self._fixed_inputs = {i: arg for i, arg in enumerate(inputs) if not isinstance(arg, TensorArgument)}
        self._output_leaves = [getattr(arg, "value", None) for arg in outputs]
        paths = pytree.tree_flatten_with_path(pytree.tree_unflatten(range(len(outputs)), self._out_spec))[0]
        self.outputs = [
            Port(_output_name(path), values[outputs[i].name].device, i, memory_order(values[outputs[i].name]))
            for path, i in paths
            if isinstance(outputs[i], TensorArgument)
        ]

        args, kwargs = pytree.tree_unflatten(range(len(inputs)), self._in_spec)
        parameters = signature.parameters.values() if signature else []
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._positional += [
            inputs[args[i]].name if isinstance(args[i], int) else f"args_{i}"
            for i in range(len(self._positional), len(args))
        ]
        self._args, self._kwargs = self._positional[: len(args)], list(kwargs)

        names = self._args + self._kwargs
        self.has_flat_inputs = (
            not self._fixed_inputs
            and all(isinstance(value, int) for value in (*args, *kwargs.values()))
            and names == self._positional[: len(names)]
        )
        self.has_single_output = self._out_spec.is_leaf() and len(self.outputs) == 1

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The values of `inputs` in a call."""
        given = self._by_name(args, kwargs)
        ordered = tuple(given[name] for name in self._args), {name: given[name] for name in self._kwargs}
        if self.has_flat_inputs:
            return [*ordered[0], *ordered[1].values()]
        try:
            leaves = self._in_spec.flatten_up_to(ordered)
        except ValueError as error:
            raise Error(f"the arguments are not nested as the example's were: {error}") from error
        for i, fixed in self._fixed_inputs.items():
            if not _is_same(leaves[i], fixed.value):
                raise Error(f"input '{fixed.name}': expected the example's value {fixed.value!r}, got {leaves[i]!r}")
        return [leaves[port.leaf] for port in self.inputs]

    def assemble(self, results: Sequence[Any]) -> Any:
        """What the model returns, given the values of `outputs`."""
        leaves = list(self._output_leaves)
        for port, result in zip(self.outputs, results, strict=True):
            leaves[port.leaf] = result
        return self._out_spec.unflatten(leaves)

    def _by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        expected = self._args + self._kwargs
        given = {**dict(zip(self._positional, args, strict=False)), **kwargs}
        if len(given) == len(args) + len(kwargs):
            # An argument at its default is as good as left out.
            at_default = [n for n in given if n in self._defaults and _is_same(given[n], self._defaults[n])]
            complete = {n: self._defaults[n] for n in expected if n in self._defaults} | given
            if set(expected) == complete.keys() - (set(at_default) - set(expected)):
                return complete
        came = f"{len(args)} positional" + (f" and {', '.join(kwargs)}" if kwargs else "")
        raise Error(f"expected {len(expected)} arguments ({', '.join(expected)}), got {came}")
