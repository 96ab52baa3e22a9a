from __future__ import annotations

from typing import Any

from tensorweld.webnn._native import FilePath, native


class MLGraph:
    """A built graph. Its inputs are those that its outputs depend on."""

    def __init__(self, graph: Any) -> None:
        self._native = graph
        self._inputs = {name: entry["data_type"] for name, entry in graph.inputs.items()}
        self._outputs = {name: entry["data_type"] for name, entry in graph.outputs.items()}
        shapes = [entry["shape"] for entry in graph.outputs.values()]
        self._fixed_output_shapes = shapes if all(isinstance(n, int) for shape in shapes for n in shape) else None

    @staticmethod
    def load(path: FilePath, manifest_path: FilePath | None = None, weights_path: FilePath | None = None) -> MLGraph:
        """Reads rustnn's text or JSON. Weights are sought beside the file unless their paths are given."""
        return MLGraph(native.Graph.load(path, manifest_path or "", weights_path or ""))

    def save(self, path: FilePath, quantized: bool = False) -> None:
        """Writes one JSON file, whatever its extension. `quantized` is only a mark in pywebnn, and is ignored."""
        self._native.save_json(path)

    def to_graphviz(self) -> str:
        """The graph in the dot language."""
        return self._native.to_graphviz()

    @property
    def input_descriptors(self) -> dict[str, dict[str, Any]]:
        """Each input's `shape` and `data_type`."""
        return self._native.inputs

    @property
    def output_descriptors(self) -> dict[str, dict[str, Any]]:
        return self._native.outputs

    @property
    def operand_count(self) -> int:
        return self._native.operand_count

    @property
    def operation_count(self) -> int:
        return self._native.operation_count

    def get_input_names(self) -> list[str]:
        return list(self._inputs)

    def get_output_names(self) -> list[str]:
        return list(self._outputs)

    def destroy(self) -> None:
        """Frees the weights and the kernels now."""
        self._native.destroy()

    def __repr__(self) -> str:
        return f"<MLGraph from {self.get_input_names()} to {self.get_output_names()}>"
