from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from tensorweld.webnn._graph import MLGraph
from tensorweld.webnn._native import FilePath, Integers, MLOperand, Shape, describe_constant, native
from tensorweld.webnn._operators import Operators
from tensorweld.webnn._tensor import MLTensor

if TYPE_CHECKING:
    from tensorweld.webnn._context import MLContext


class MLGraphBuilder(Operators):
    """Builds one graph. An invalid call raises `ValidationError`, a `ValueError`, and leaves the builder as it was.

    A graph built without a context is compiled when a context first runs it.
    """

    def __init__(self, context: MLContext | None = None) -> None:
        self._native = native.Builder() if context is None else native.Builder(context._native)

    @staticmethod
    def new_uncompiled() -> MLGraphBuilder:
        return MLGraphBuilder()

    def input(self, name: str, shape: Shape, data_type: str) -> MLOperand:
        """A dimension is an integer, or `{"name": ..., "maxSize": ...}` if it varies from call to call."""
        return self._native.input(name, shape, data_type)

    def constant(
        self, value: ArrayLike | MLTensor, shape: Integers | None = None, data_type: str | None = None
    ) -> MLOperand:
        """A copy of an array, converted to `data_type`; or a constant tensor."""
        if isinstance(value, MLTensor):
            return self._native.constant_tensor(value._native)
        return self._native.constant(*describe_constant(value, shape, data_type))

    def build(self, outputs: Mapping[str, MLOperand]) -> MLGraph:
        """Compiles the graph, and uses the builder up."""
        return MLGraph(self._native.build(list(outputs.items())))

    def save(self, outputs: Mapping[str, MLOperand], path: FilePath) -> None:
        """Writes the graph so far as text, and its constants to `<stem>.safetensors`."""
        self._native.snapshot(list(outputs.items())).save_text(path)

    rustnn_save_webnn = save

    def rustnn_webnn_text_for_outputs(self, outputs: Mapping[str, MLOperand]) -> str:
        return self._native.snapshot(list(outputs.items())).to_text()

    def operand_shape(self, operand: MLOperand) -> Shape:
        return operand.shape

    def operand_data_type(self, operand: MLOperand) -> str:
        return operand.data_type
