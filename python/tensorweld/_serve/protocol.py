"""The bodies of the Open Inference Protocol's requests and responses, with the binary tensor extension."""

from __future__ import annotations

import json
import math
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from tensorweld import _core

VERSION = "1"
_DATATYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    **{f"{sign}int{bits}": f"{sign.upper()}INT{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_JSON_KINDS = {dict: "an object", list: "an array", str: "a string", int: "an integer", bool: "true or false"}
_UNSUPPORTED_PARAMETERS = ("classification", "shared_memory_region")
_REQUIRED: Any = object()


class Failure(Exception):
    """What a request is answered with in place of a result."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message, status)
        self.message, self.status = message, status


@dataclass
class Request:
    id: str | None
    inputs: list[np.ndarray]  # In the model's order.
    outputs: list[tuple[str, bool]]  # The name of each that is wanted, and whether as bytes.


def _field(owner: Any, key: str, kind: type, where: str, default: Any = _REQUIRED) -> Any:
    if type(owner) is not dict:
        raise Failure(f"{where}: expected an object, got {reprlib.repr(owner)}")
    value = owner.get(key)
    if value is None:
        if default is _REQUIRED:
            raise Failure(f"{where}: '{key}' is missing")
        return default
    if type(value) is not kind:
        raise Failure(f"{where}: expected {_JSON_KINDS[kind]} for '{key}', got {reprlib.repr(value)}")
    return value


def _parameters(owner: Any, where: str) -> dict[str, Any]:
    parameters: dict[str, Any] = _field(owner, "parameters", dict, where, {})
    for name in _UNSUPPORTED_PARAMETERS:
        if parameters.get(name):
            raise Failure(f"{where}: the parameter '{name}' is not supported")
    return parameters


def _flatten(data: list[Any], shape: list[int], where: str) -> list[Any]:
    """The protocol allows a flat array, or arrays nested as the shape is."""
    if len(shape) > 1 and data and type(data[0]) is list:
        for size in shape[1:]:
            if not all(type(part) is list and len(part) == size for part in data):
                raise Failure(f"{where}: 'data' is not nested as the shape {shape} is")
            data = [value for part in data for value in part]
    return data


def _from_json(data: list[Any], dtype: np.dtype, count: int, where: str) -> np.ndarray:
    if len(data) != count:
        raise Failure(f"{where}: its shape has {count} values, and 'data' has {len(data)}")
    # NumPy would make a number of a string, and an integer of a fraction.
    allowed = {bool} if dtype.kind == "b" else {int} if dtype.kind in "iu" else {int, float}
    if not allowed.issuperset(map(type, data)):
        stranger = next(value for value in data if type(value) not in allowed)
        raise Failure(f"{where}: expected values of {_DATATYPES[dtype.name]}, got {reprlib.repr(stranger)}")
    try:
        if dtype.kind in "iu" and data and not np.iinfo(dtype).min <= min(data) <= max(data) <= np.iinfo(dtype).max:
            raise OverflowError
        with np.errstate(over="raise"):
            return np.array(data, dtype) if dtype.kind in "biu" else np.array(data, np.float64).astype(dtype)
    except (OverflowError, FloatingPointError):
        raise Failure(f"{where}: a value is outside the range of {_DATATYPES[dtype.name]}") from None


def _from_bytes(data: memoryview, size: int, dtype: np.dtype, count: int, where: str) -> np.ndarray:
    if size != count * dtype.itemsize:
        raise Failure(f"{where}: its shape takes {count * dtype.itemsize} bytes, and 'binary_data_size' is {size}")
    if len(data) < size:
        raise Failure(f"{where}: expected {size} bytes of binary data, and the body has {len(data)} left")
    return np.frombuffer(data[:size], np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data[:size], dtype)


class Model:
    """Reads the requests for one model, and writes their responses."""

    def __init__(self, name: str, interface: _core.ModelInterface) -> None:
        self.name, self._interface = name, interface
        self._inputs = {info.name: info for info in interface.inputs}
        self._outputs = {info.name: info for info in interface.outputs}
        self._dtypes = {
            name: np.dtype(ml_dtypes.bfloat16 if info.dtype == "bfloat16" else info.dtype)
            for name, info in self._inputs.items()
        }

    def metadata(self) -> dict[str, Any]:
        def describe(info: _core.TensorInfo) -> dict[str, Any]:
            shape = [size if isinstance(size, int) else -1 for size in info.shape]
            return {"name": info.name, "datatype": _DATATYPES[info.dtype], "shape": shape}

        return {
            "name": self.name,
            "versions": [VERSION],
            "platform": "tensorweld",
            "inputs": list(map(describe, self._inputs.values())),
            "outputs": list(map(describe, self._outputs.values())),
        }

    def read_request(self, body: bytes, json_length: int | None) -> Request:
        """`json_length` is where the binary data starts, if there is any."""
        if json_length is not None and json_length > len(body):
            raise Failure(f"Inference-Header-Content-Length is {json_length}, and the body has {len(body)} bytes")
        try:
            request = json.loads(body[:json_length])
        except (ValueError, RecursionError) as error:
            raise Failure(f"the request is not JSON: {error}") from None
        binary = memoryview(b"" if json_length is None else body)[json_length:]
        inputs = self._read_inputs(_field(request, "inputs", list, "the request"), binary)
        return Request(_field(request, "id", str, "the request", None), inputs, self._wanted_outputs(request))

    def write_response(self, request: Request, results: Sequence[np.ndarray]) -> tuple[bytes, int | None]:
        """The body, and where its binary data starts."""
        arrays = dict(zip(self._outputs, results, strict=True))
        outputs, binary = [], []
        for name, as_bytes in request.outputs:
            array = arrays[name]
            output = {"name": name, "datatype": _DATATYPES[self._outputs[name].dtype], "shape": array.shape}
            if as_bytes:
                binary.append(array.tobytes())
                output["parameters"] = {"binary_data_size": array.nbytes}
            else:
                output["data"] = array.ravel().tolist()
            outputs.append(output)
        response = {"model_name": self.name, "model_version": VERSION, "outputs": outputs}
        text = json.dumps(response if request.id is None else {"id": request.id, **response}).encode()
        return b"".join([text, *binary]), len(text) if binary else None

    def _read_inputs(self, tensors: list[Any], binary: memoryview) -> list[np.ndarray]:
        names = [_field(tensor, "name", str, "an input") for tensor in tensors]
        if len(names) != len(self._inputs) or set(names) != self._inputs.keys():
            raise Failure(f"expected the inputs {list(self._inputs)}, got {reprlib.repr(names)}")
        shapes = {name: self._read_shape(name, tensor) for name, tensor in zip(names, tensors, strict=True)}
        try:
            self._interface.check_shapes([shapes[name] for name in self._inputs])
        except _core.Error as error:
            raise Failure(str(error)) from None

        arrays = {}
        for name, tensor in zip(names, tensors, strict=True):
            where, dtype, shape = f"input '{name}'", self._dtypes[name], shapes[name]
            size = _field(_parameters(tensor, where), "binary_data_size", int, where, None)
            if size is None:
                data = _flatten(_field(tensor, "data", list, where), shape, where)
                values = _from_json(data, dtype, math.prod(shape), where)
            elif tensor.get("data") is not None:
                raise Failure(f"{where}: expected 'data' or 'binary_data_size', got both")
            else:
                values, binary = _from_bytes(binary, size, dtype, math.prod(shape), where), binary[size:]
            arrays[name] = values.reshape(shape)
        if binary:
            raise Failure(f"the body has {len(binary)} bytes that belong to no input")
        return [arrays[name] for name in self._inputs]

    def _read_shape(self, name: str, tensor: dict[str, Any]) -> list[int]:
        where, expected = f"input '{name}'", _DATATYPES[self._inputs[name].dtype]
        if (datatype := _field(tensor, "datatype", str, where)) != expected:
            raise Failure(f"{where}: expected the datatype {expected}, got {reprlib.repr(datatype)}")
        shape: list[int] = _field(tensor, "shape", list, where)
        # An empty tensor needs no data, so the body's size does not bound its other axes.
        if (
            len(shape) > 64
            or not all(type(size) is int and size >= 0 for size in shape)
            or math.prod(filter(None, shape)) >= 2**40
        ):
            raise Failure(f"{where}: {reprlib.repr(shape)} is no shape that a tensor can have")
        return shape

    def _wanted_outputs(self, request: dict[str, Any]) -> list[tuple[str, bool]]:
        as_bytes = _field(_parameters(request, "the request"), "binary_data_output", bool, "the request", False)
        wanted = {}
        for output in _field(request, "outputs", list, "the request", []):
            name = _field(output, "name", str, "an output")
            if name not in self._outputs:
                raise Failure(f"expected outputs among {list(self._outputs)}, got {reprlib.repr(name)}")
            where = f"output '{name}'"
            wanted[name] = _field(_parameters(output, where), "binary_data", bool, where, as_bytes)
        return list(wanted.items()) or [(name, as_bytes) for name in self._outputs]
