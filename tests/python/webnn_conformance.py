"""Reads and runs the WebNN cases of web-platform-tests, kept as one JSON file for each operator."""

import json
import re

import numpy as np

VARIABLE = "TENSORWELD_WEBNN_CONFORMANCE"

_METHODS = {"where": "where_", "isNaN": "is_nan", "gatherND": "gather_nd", "scatterND": "scatter_nd"}
_NUMPY_TYPES = {"int4": "int8", "uint4": "uint8"}


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def _snake(name):
    return re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)


def _number(value):
    """NaN, the infinities and large integers are written as strings."""
    if not isinstance(value, str):
        return value
    return int(value) if re.fullmatch(r"-?\d+", value) else float(value)


def _array(tensor, dtype=None):
    data, descriptor = tensor["data"], tensor["descriptor"]
    dtype = dtype or _NUMPY_TYPES.get(descriptor["dataType"], descriptor["dataType"])
    with np.errstate(over="ignore"):
        if isinstance(data, list):
            return np.array([_number(value) for value in data], dtype).reshape(descriptor["shape"])
        return np.broadcast_to(np.array(_number(data), dtype), descriptor["shape"])


def _apply(builder, operator, operands):
    def resolve(key, value):
        if isinstance(value, list):
            return [resolve(key, item) for item in value]
        if isinstance(value, str) and value in operands:
            return operands[value]
        return _number(value) if key in ("minValue", "maxValue", "value", "alpha", "beta") else value

    positional, keywords = [], {}
    for argument in operator["arguments"]:
        ((key, value),) = argument.items()
        if key == "options":
            keywords = {"pads" if k == "padding" else _snake(k): resolve(k, v) for k, v in value.items()}
        else:
            positional.append(resolve(key, value))
    name = operator["name"]
    if name == "pad":
        positional = [positional[0], positional[1] + positional[2]]
    results = getattr(builder, _METHODS.get(name, _snake(name)))(*positional, **keywords)
    names = operator["outputs"]
    operands.update(zip(names, results, strict=True) if isinstance(names, list) else {names: results})


def spell(builder, case):
    """The case's outputs by name, and the arrays for its inputs."""
    operands, inputs = {}, {}
    for name, tensor in case["graph"]["inputs"].items():
        shape, data_type = tensor["descriptor"]["shape"], tensor["descriptor"]["dataType"]
        if tensor.get("constant"):
            operands[name] = builder.constant(_array(tensor), shape, data_type)
        else:
            operands[name] = builder.input(name, shape, data_type)
            inputs[name] = _array(tensor)
    for operator in case["graph"]["operators"]:
        _apply(builder, operator, operands)
    return {name: operands[name] for name in case["graph"]["expectedOutputs"]}, inputs


def build(builder, case):
    outputs, inputs = spell(builder, case)
    return builder.build(outputs), inputs


def _ordinal(values):
    """Integers that differ by 1 between neighbouring values of the dtype."""
    if values.dtype.kind != "f":
        return values.astype(object)
    magnitude = np.abs(values).view(f"u{values.itemsize}").astype(np.int64)
    return np.where(np.signbit(values), -magnitude, magnitude)


def check(context, graph, inputs, case):
    results = context.compute(graph, inputs)
    tolerance = case["tolerance"]
    for name, tensor in case["graph"]["expectedOutputs"].items():
        shape, data_type = tensor["descriptor"]["shape"], tensor["descriptor"]["dataType"]
        assert graph.output_descriptors[name] == {"shape": shape, "data_type": data_type}
        expected = _array(tensor, np.float64 if tolerance["metric"] == "ATOL" else None)
        assert results[name].shape == expected.shape
        differs = (results[name] != expected) & ~(np.isnan(results[name]) & np.isnan(expected))
        got, wanted = results[name][differs], expected[differs]
        distance = abs(got - wanted) if tolerance["metric"] == "ATOL" else abs(_ordinal(got) - _ordinal(wanted))
        wrong = np.isnan(got) | np.isnan(wanted) | ~(distance <= tolerance["value"])
        assert not wrong.any(), f"{name}: expected {wanted[wrong]}, got {got[wrong]}: {distance[wrong]} > {tolerance}"
