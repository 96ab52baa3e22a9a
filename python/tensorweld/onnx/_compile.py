"""`tensorweld.compile` for ONNX models."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorweld import _arrays, _core
from tensorweld._calibration import add_sample, calls_of
from tensorweld._core import Error
from tensorweld._standalone import FlatConvention, StandaloneEngine


def is_onnx(model: Any) -> bool:
    return isinstance(model, str | bytes | os.PathLike) or type(model).__name__ == "ModelProto"


def read(model: Any, copy: bool = False) -> _core.onnx.Model:
    """`model` is a path, the bytes of a file, or an `onnx.ModelProto`. Files are mapped, unless `copy`."""
    if not is_onnx(model):
        raise Error(f"expected a path, bytes or an onnx.ModelProto, got {type(model).__name__}")
    if isinstance(model, str | os.PathLike):
        return _core.onnx.Model(model, copy)
    return _core.onnx.Model(model if isinstance(model, bytes) else model.SerializeToString())


class NarrowEngine(StandaloneEngine):
    """Takes and gives ml_dtypes' arrays for the types of less than 16 bits, which the engine sees as uint8."""

    def __init__(self, built: _core.Built, model: _core.onnx.Model) -> None:
        super().__init__(built)
        self._convention.has_flat_inputs = False
        self._narrow = {info.name: info.dtype for info in (*model.inputs, *model.outputs) if info.crosses_as_bits}

    def _prepared(self, values: Sequence[Any]) -> list[Any]:
        bits = [
            np.asarray(value).view(np.uint8)
            if _arrays.is_numpy(value) and value.dtype.name == self._narrow.get(name)
            else value
            for name, value in zip(self.input_names, values, strict=True)
        ]
        return super()._prepared(bits)

    def _run_any(self, values: Sequence[Any]) -> list[Any]:
        import ml_dtypes

        return [
            result.view(getattr(ml_dtypes, self._narrow[name]))
            if name in self._narrow and _arrays.is_numpy(result)
            else result
            for name, result in zip(self.output_names, super()._run_any(values), strict=True)
        ]


def build(model: _core.onnx.Model, shapes: _core.onnx.Shapes, options: _core.BuildOptions) -> StandaloneEngine:
    built = model.build(shapes, options)
    is_narrow = any(info.crosses_as_bits for info in (*model.inputs, *model.outputs))
    return NarrowEngine(built, model) if is_narrow else StandaloneEngine(built)


def _examples(model: _core.onnx.Model, inputs: Any, keywords: Mapping[str, Any] | None) -> dict[str, Any]:
    if inputs is None and not keywords:
        return {}
    if isinstance(inputs, Mapping):
        inputs, keywords = (), {**inputs, **(keywords or {})}
    positional = () if inputs is None else inputs if isinstance(inputs, tuple | list) else (inputs,)
    values = FlatConvention(model.inputs, model.outputs).flatten(positional, keywords or {})
    return {info.name: value for info, value in zip(model.inputs, values, strict=True)}


def _range(name: str, given: Any) -> tuple[int, int | None, int | None]:
    """The least, the typical and the largest size."""
    match given:
        case int(size):
            return size, size, size
        case (int(least), int() | None as most):
            return least, None, most
        case (int(least), int(typical), int() | None as most):
            return least, typical, most
    raise Error(f"dynamic_shapes['{name}']: expected a size, (min, max) or (min, typical, max), got {given!r}")


def shapes_of(examples: Mapping[str, Any], dynamic_shapes: Any) -> _core.onnx.Shapes:
    if not isinstance(dynamic_shapes, bool | Mapping | None):
        raise Error(f"dynamic_shapes: expected a bool or ranges by name, got {type(dynamic_shapes).__name__}")
    if dynamic_shapes is False and not examples:
        raise Error("dynamic_shapes=False fixes the sizes of the example inputs, and there are none")
    shapes = _core.onnx.Shapes()
    for name, value in examples.items():
        if not hasattr(value, "shape"):
            raise Error(f"input '{name}': expected a tensor, got {type(value).__name__}")
        shapes.set_example(name, list(value.shape), dynamic_shapes is False)
    for name, given in dynamic_shapes.items() if isinstance(dynamic_shapes, Mapping) else ():
        shapes.set_range(name, *_range(name, given))
    return shapes


def compile_onnx(
    source: Any,
    inputs: Any,
    keywords: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    backend: str,
    device: Any,
    calibration: Any = None,
    **options: Any,
) -> StandaloneEngine:
    model = read(source)
    examples = _examples(model, inputs, keywords)
    home = next((str(value.device) for value in examples.values() if getattr(value, "is_cuda", False)), None)
    wanted = None if device is None else str(device)
    shapes, build_options = shapes_of(examples, dynamic_shapes), _core.BuildOptions(backend, wanted, home, **options)
    if examples and options.get("precision"):
        add_sample(build_options, examples.values(), calibrates=False)
    for call in calls_of(calibration):
        add_sample(build_options, _examples(model, call, None).values(), calibrates=True)
    return build(model, shapes, build_options)
