"""Exported models, as ONNX's own checker and ONNX Runtime's own Python package see them."""

import collections

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import tensorweld
from checking import Function
from tensorweld import webnn
from tensorweld.__main__ import main


def run(path, *inputs):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {port.name: np.asarray(x) for port, x in zip(session.get_inputs(), inputs, strict=True)})


def operators(path):
    return collections.Counter(node.op_type for node in onnx.load(path, format="protobuf").graph.node)


def export(model, inputs, folder, **keywords):
    path = folder / "модель 1.ONNX"
    tensorweld.compile(model, inputs, backend="cpu", **keywords).save(path)
    return path


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=["first", "last"])
@torch.no_grad()
def test_images_keep_the_model_s_axes_and_need_no_transposes(layout, tmp_path):
    layers = [
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU6(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 4, 1),
        nn.ReLU(),
    ]
    model, x = nn.Sequential(*layers).eval(), torch.randn(2, 3, 6, 8).contiguous(memory_format=layout)
    path = export(model, x, tmp_path)
    np.testing.assert_allclose(run(path, x.contiguous())[0], model(x), atol=1e-5)
    counts = operators(path)
    assert [counts[name] for name in ("Conv", "Clip", "Relu", "MaxPool")] == [2, 1, 1, 1]
    assert counts["Transpose"] == 2, "only the two biases, which engines fold"


@torch.no_grad()
def test_composites_stay_whole_and_sizes_vary(tmp_path):
    model = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True).eval()
    path = export(model, torch.randn(2, 5, 16), tmp_path, dynamic_shapes=True)
    x = torch.randn(3, 7, 16)
    np.testing.assert_allclose(run(path, x)[0], model(x), atol=1e-5)
    assert [operators(path)[name] for name in ("LayerNormalization", "Softmax", "Gelu")] == [2, 1, 1]


def test_an_input_that_is_written_becomes_a_further_output(tmp_path):
    path = export(Function(lambda x: x.add_(1) * 2), torch.ones(2), tmp_path)
    assert [y.tolist() for y in run(path, torch.tensor([1.0, 2.0]))] == [[4, 6], [2, 3]]


def test_an_onnx_model_has_no_architectures(tmp_path):
    with pytest.raises(tensorweld.Error, match="no kernels"):
        tensorweld.compile(nn.ReLU(), torch.ones(1), backend="cpu").save(tmp_path / "m.onnx", architectures=["sm_90"])


def test_webnn_graphs_and_their_files(tmp_path):
    context = webnn.ML().create_context(backend="cpu")
    b = context.create_graph_builder()
    x = b.input("x", [{"name": "batch", "maxSize": 8}, 2], "float32")
    graph = b.build({"y": b.softmax(b.matmul(x, b.constant(np.eye(2, dtype=np.float32) * 2)), 1), "same": x})
    context.convert_to_onnx(graph, tmp_path / "direct.onnx")
    graph.save(tmp_path / "graph.json")
    assert main(["convert", str(tmp_path / "graph.json"), str(tmp_path / "converted.onnx")]) == 0

    values = np.random.default_rng(0).standard_normal((3, 2), np.float32)
    for name in ("direct.onnx", "converted.onnx"):
        np.testing.assert_allclose(
            run(tmp_path / name, values), list(context.compute(graph, {"x": values}).values()), rtol=1e-5
        )
        assert onnx.load(tmp_path / name).graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    with pytest.raises(OSError, match="cannot write"):
        context.convert_to_onnx(graph, tmp_path / "graph.json" / "below a file.onnx")
