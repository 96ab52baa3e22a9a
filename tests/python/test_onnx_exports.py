"""The benchmark's architectures, from both of PyTorch's exporters."""

import pytest
import torch

import onnx_exports
from bench.through_onnx import export
from onnx_checking import check, compile_on, onnx_runtime
from tensorweld import _core, _testing


@pytest.fixture(params=["torchscript", "dynamo"])
def exporter(request):
    if request.param == "dynamo":
        pytest.importorskip("onnxscript", reason="this exporter needs it")
    with torch.no_grad():
        yield request.param


def padded(inputs):
    """Other values, with a mask that hides the last tokens."""
    if len(inputs) == 1:
        return [torch.randn_like(inputs[0])]
    ids, mask = inputs
    return [ids.flip(1), mask * (torch.arange(mask.shape[1]) < mask.shape[1] - 5)]


@pytest.mark.parametrize("name", onnx_exports.MODELS)
def test_it_matches_onnx_runtime_and_gets_the_kernels_of_the_module(name, exporter, tmp_path):
    model, inputs = onnx_exports.build(name, torch.float16)
    path = export(model, inputs, tmp_path / "half.onnx", exporter)
    steps = _core.onnx.Model(path).lower(_core.onnx.Shapes(), 90).steps
    direct = _testing.lower(model, inputs, 90).steps
    # Before the colon are a kernel's sizes and tiles.
    heavy = [
        sorted((s.kernel, s.detail.partition(":")[0]) for s in each if ":" in s.detail) for each in (steps, direct)
    ]
    assert heavy[0] == heavy[1]
    assert len(steps) <= len(direct)

    model, inputs = onnx_exports.build(name, torch.float32)
    path = export(model, inputs, tmp_path / "float.onnx", exporter)
    check(path, "cpu", [x.numpy() for x in padded(inputs)], oracle=onnx_runtime, tolerance=1e-4)


@pytest.mark.parametrize("name", ["bert", "llama"])
def test_batch_and_length_may_vary(name, exporter, backend, tmp_path):
    if backend == "cuda" and not torch.cuda.is_available() and (name, exporter) != ("bert", "torchscript"):
        pytest.skip("one is enough for the emulator")
    model, (ids, mask) = onnx_exports.build(name, torch.float16)
    example = (ids.repeat(2, 1), mask.repeat(2, 1))
    axes = {0: "batch", 1: "length"}
    varying = (
        {"dynamic_shapes": ((axes, axes),)}
        if exporter == "dynamo"
        else {"input_names": ["ids", "mask"], "dynamic_axes": {"ids": axes, "mask": axes}}
    )
    path = export(model, example, tmp_path / "m.onnx", exporter, **varying)
    kernels = [step.kernel for step in _core.onnx.Model(path).lower(_core.onnx.Shapes(), 90).steps]
    assert kernels.count("attention") == 2
    engine = compile_on(backend, path, example)
    for inputs in (padded(example), padded((ids[:, :9], mask[:, :9]))):
        torch.testing.assert_close(engine(*inputs).float(), model.float()(*inputs), atol=2e-2, rtol=2e-2)
