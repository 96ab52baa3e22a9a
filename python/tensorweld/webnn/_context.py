from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorweld._core import Report
from tensorweld.webnn._builder import MLGraphBuilder
from tensorweld.webnn._graph import MLGraph
from tensorweld.webnn._native import (
    Array,
    FilePath,
    Integers,
    OperationError,
    ValidationError,
    describe_constant,
    empty_memory,
    from_memory,
    native,
    to_memory,
)
from tensorweld.webnn._tensor import MLDeviceTensor, MLTensor

# With pywebnn's names for the delegates.
_BACKENDS = {name: name for name in ("auto", "fastest", "cuda", "tensorrt", "onnxruntime", "cpu")}
_BACKENDS |= {"onnx": "onnxruntime", "trtx": "tensorrt"}
_OTHER_BACKENDS = {"coreml": "Core ML", "litert": "LiteRT", "cann": "CANN"}


class ML:
    """The entry point."""

    def create_context(
        self,
        power_preference: str = "default",
        accelerated: bool = True,
        device_type: str = "auto",
        backend: str = "auto",
    ) -> MLContext:
        """A context on the GPU if there is one and `accelerated` allows it, and otherwise on the CPU.

        A `device_type` other than "auto" overrides `accelerated`. A `backend` that is named is used or raises.
        """
        if backend in _OTHER_BACKENDS:
            raise OperationError(f"tensorweld has no {_OTHER_BACKENDS[backend]} back end: use 'auto', 'cuda' or 'cpu'")
        if backend not in _BACKENDS:
            raise ValidationError(f"expected one of the back ends {', '.join(_BACKENDS)}, got {backend!r}")
        if device_type not in ("auto", "cpu", "gpu", "npu"):
            raise ValidationError(f"expected the device type auto, cpu, gpu or npu, got {device_type!r}")
        wanted = accelerated if device_type == "auto" else device_type != "cpu"
        return MLContext(native.Context(power_preference, wanted, _BACKENDS[backend]), power_preference)


class MLContext:
    """A device, and the order in which calls take effect on it. Any thread may use it."""

    def __init__(self, context: Any, power_preference: str) -> None:
        self._native = context
        self.power_preference = power_preference

    @property
    def accelerated(self) -> bool:
        """Whether a GPU runs the graphs."""
        return self._native.accelerated

    @property
    def lost(self) -> bool:
        return self._native.lost

    def backend_info(self) -> dict[str, Any]:
        """The back end that graphs are offered to first, and under `fallback_reason` why it is not on a GPU."""
        backend = self._native.backend
        return {
            "backend": backend,
            "backend_available": True,
            "accelerated_available": self.accelerated,
            "compiled_features": {
                "onnx_runtime": backend == "onnxruntime",
                "coreml_runtime": False,
                "trtx_runtime": backend == "tensorrt",
            },
            **({} if self.accelerated else {"fallback_reason": self._native.reason}),
        }

    def op_support_limits(self) -> dict[str, Any]:
        """The data types and ranks that each operator takes, under the specification's names."""
        return self._native.op_support_limits()

    def create_graph_builder(self) -> MLGraphBuilder:
        return MLGraphBuilder(self)

    def compute(self, graph: MLGraph, inputs: Mapping[str, ArrayLike], _outputs: Any = None) -> dict[str, Array]:
        """Runs a graph on arrays, each converted to its input's data type. Other entries of `inputs` are ignored."""
        shapes, sources = [], []
        for name, data_type in graph._inputs.items():
            if name not in inputs:
                raise ValidationError(f"Missing input: expected {graph.get_input_names()}, got {list(inputs)}")
            shapes.append(np.shape(inputs[name]))
            sources.append(to_memory(inputs[name], data_type))
        output_shapes = graph._fixed_output_shapes or self._native.output_shapes(graph._native, shapes)
        types = graph._outputs.values()
        results = list(map(empty_memory, output_shapes, types))
        self._native.compute(graph._native, shapes, sources, results)
        return dict(zip(graph._outputs, map(from_memory, results, output_shapes, types), strict=True))

    def dispatch(self, graph: MLGraph, inputs: Mapping[str, MLTensor], outputs: Mapping[str, MLTensor]) -> None:
        """Runs a graph on tensors. On a GPU this queues the work and returns."""
        self._native.dispatch(graph._native, _native_tensors(inputs), _native_tensors(outputs))

    def convert_to_onnx(self, graph: MLGraph, output_path: FilePath) -> None:
        """Writes an ONNX model. One too large for a file keeps its constants in `<output_path>.data`."""
        graph._native.save_onnx(output_path)

    def report(self, graph: MLGraph) -> Report:
        """The graph's kernels and memory on this context."""
        return self._native.report(graph._native)

    def create_tensor(
        self,
        shape: Integers,
        data_type: str,
        readable: bool = False,
        writable: bool = False,
        exportable_to_gpu: bool = False,
    ) -> MLTensor:
        tensor = self._native.create_tensor(shape, data_type, readable, writable)
        return MLTensor(self._native, tensor, exportable_to_gpu)

    def create_host_tensor(self, shape: Integers, data_type: str) -> MLTensor:
        """A tensor that the host may read and write."""
        return self.create_tensor(shape, data_type, readable=True, writable=True)

    def create_device_tensor(
        self, graph: MLGraph, shape: Integers, data_type: str, device: str | None = None
    ) -> MLDeviceTensor:
        """A tensor for any graph of this context. `device`, if given, must be the context's."""
        tensor = MLDeviceTensor(self._native, self._native.create_tensor(shape, data_type, True, True))
        if device not in (None, tensor.device):
            raise ValidationError(f"expected the context's device {tensor.device!r}, got {device!r}")
        return tensor

    def create_constant_tensor(
        self, value: ArrayLike, shape: Integers | None = None, data_type: str | None = None
    ) -> MLTensor:
        """Values that any number of builders can take as a `constant`, sharing one copy on the host."""
        return MLTensor(self._native, self._native.create_constant_tensor(*describe_constant(value, shape, data_type)))

    def read_tensor(self, tensor: MLTensor) -> Array:
        """Waits for the calls before it."""
        return tensor._read(self._native)

    def write_tensor(self, tensor: MLTensor, data: ArrayLike) -> None:
        tensor._write(self._native, data)

    def resize_tensor(self, tensor: MLTensor, shape: Integers) -> None:
        """For graphs with dynamic dimensions. A tensor that outgrows its capacity becomes zeros."""
        self._native.resize(tensor._native, shape)

    def set_tensor_capacity(self, tensor: MLTensor, max_shape: Integers) -> None:
        """Makes room for `max_shape`, and keeps the contents."""
        self._native.set_capacity(tensor._native, max_shape)

    def destroy(self) -> None:
        """Destroys its tensors and graphs too."""
        self._native.destroy()

    def __repr__(self) -> str:
        return f"<MLContext on {self.backend_info()['backend']}>"


def _native_tensors(tensors: Mapping[str, MLTensor]) -> dict[str, Any]:
    for name, tensor in tensors.items():
        if not isinstance(tensor, MLTensor):
            raise ValidationError(f"dispatch: expected an MLTensor for {name!r}, got {type(tensor).__name__}")
    return {name: tensor._native for name, tensor in tensors.items()}


class AsyncMLContext:
    """A context whose blocking calls are coroutines. They take effect in the order in which they start."""

    def __init__(self, context: MLContext) -> None:
        self._context = context
        self._timeline = ThreadPoolExecutor(max_workers=1)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def create_tensor(
        self,
        shape: Integers,
        data_type: str,
        readable: bool = True,
        writable: bool = True,
        exportable_to_gpu: bool = False,
    ) -> MLTensor:
        return self._context.create_tensor(shape, data_type, readable, writable, exportable_to_gpu)

    def compute(self, graph: MLGraph, inputs: Mapping[str, ArrayLike], outputs: Any = None) -> dict[str, Array]:
        return self._context.compute(graph, inputs)

    async def dispatch(self, graph: MLGraph, inputs: Mapping[str, MLTensor], outputs: Mapping[str, MLTensor]) -> None:
        await self._queue(self._context.dispatch, graph, inputs, outputs)

    async def read_tensor_async(self, tensor: MLTensor) -> Array:
        return await self._queue(self._context.read_tensor, tensor)

    async def write_tensor_async(self, tensor: MLTensor, data: ArrayLike) -> None:
        await self._queue(self._context.write_tensor, tensor, data)

    def _queue(self, function: Callable[..., Any], *arguments: Any) -> asyncio.Future[Any]:
        return asyncio.get_running_loop().run_in_executor(self._timeline, function, *arguments)
