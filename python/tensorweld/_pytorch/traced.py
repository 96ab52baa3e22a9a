"""A graph of ATen operators with the tensors that it holds, whichever of PyTorch's tracers made it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node

from tensorweld._core import Error


def weights_of(program: ExportedProgram) -> dict[str, torch.Tensor]:
    """Its parameters, buffers and constant tensors by name."""
    held = {**program.constants, **program.state_dict}
    return {name: value for name, value in held.items() if isinstance(value, torch.Tensor)}


@dataclass
class Traced:
    """Placeholders and results are known by their places in the graph."""

    module: GraphModule
    names: list[str]  # Of each placeholder.
    stored: dict[int, torch.Tensor] = field(default_factory=dict)  # For the placeholders that are not inputs.
    mutations: dict[int, int] = field(default_factory=dict)  # A result, and the placeholder that it overwrites.
    ranges: Mapping[Any, Any] = field(default_factory=dict)  # Of symbols, where they differ from the tracer's own.
    live: Collection[int] = ()  # Stored tensors that each call reads as they are, so that nothing is made of them.

    @classmethod
    def of(cls, program: ExportedProgram) -> Traced:
        inputs, outputs = program.graph_signature.input_specs, program.graph_signature.output_specs
        for spec in inputs:
            if spec.kind in (InputKind.TOKEN, InputKind.CUSTOM_OBJ):
                raise Error(f"operators with side effects and script objects are not supported: '{spec.arg.name}'")
        names, weights = [spec.target or spec.arg.name for spec in inputs], weights_of(program)
        return cls(
            program.graph_module,
            names,
            {i: weights[names[i]] for i, spec in enumerate(inputs) if spec.kind != InputKind.USER_INPUT},
            {i: names.index(str(spec.target)) for i, spec in enumerate(outputs) if spec.kind != OutputKind.USER_OUTPUT},
            program.range_constraints,
        )

    @property
    def placeholders(self) -> list[Node]:
        return self.module.graph.find_nodes(op="placeholder")

    @property
    def weights(self) -> dict[str, torch.Tensor]:
        return {self.names[place]: tensor for place, tensor in self.stored.items()}

    @property
    def results(self) -> Any:
        return self.module.graph.output_node().args[0]

    @property
    def home(self) -> torch.device:
        """The first device other than the CPU that holds a tensor of the model or of the example."""
        values = [*self.stored.values(), *(node.meta.get("val") for node in self.placeholders)]
        devices = (value.device for value in values if isinstance(value, torch.Tensor))
        return next((device for device in devices if device.type != "cpu"), torch.device("cpu"))
