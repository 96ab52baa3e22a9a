"""A small ONNX model, and the programs of the native build."""

import os
from pathlib import Path

import numpy as np
import pytest

import tensorweld
import weld_files

WEIGHT = np.array([[1, 2], [3, 4], [5, 6]], np.float32)


def write_model(path, activation="Relu"):
    """y = relu(x @ WEIGHT), for x of shape [batch, 3]."""
    onnx = pytest.importorskip("onnx")
    make, float32 = onnx.helper, onnx.TensorProto.FLOAT
    graph = make.make_graph(
        [make.make_node("MatMul", ["x:0", "w"], ["h"], 'dense "1"'), make.make_node(activation, ["h"], ["y"], "relu")],
        "model",
        [make.make_tensor_value_info("x:0", float32, ["batch", 3])],
        [make.make_tensor_value_info("y", float32, ["batch", 2])],
        [onnx.numpy_helper.from_array(WEIGHT, "w")],
    )
    path.write_bytes(make.make_model(graph, opset_imports=[make.make_opsetid("", 17)]).SerializeToString())
    return path


def write_faulty_engine(path):
    """That model for this GPU, with a kernel that negates in place of its relu."""
    files = []
    for activation in "Relu", "Neg":
        tensorweld.compile(write_model(path, activation), backend="cuda").save(path)
        files.append(weld_files.unpack(path.read_bytes()))
    (document, sections), (other, other_sections) = files
    sections[document["builds"][0]["bytes"]] = other_sections[other["builds"][0]["bytes"]]
    path.write_bytes(weld_files.pack(document, sections))
    return str(path)


def build_folder():
    if "TENSORWELD_TEST_BUILD" not in os.environ:
        pytest.skip("TENSORWELD_TEST_BUILD does not name a folder in which everything is built")
    return Path(os.environ["TENSORWELD_TEST_BUILD"]).resolve()
