"""A detector goes from uint8 frames to suppressed boxes in one launch."""

import numpy as np
import pytest
import torch

import tensorweld
from checking import Function, check
from tensorweld._testing import lower


def stem(size, normalises, channels_last):
    def convolve(frames, weight, mean, deviation):
        x = (frames.permute(0, 3, 1, 2) if channels_last else frames).to(weight.dtype) / 255
        return torch.conv2d((x - mean) / deviation if normalises else x, weight, None, 2, size // 2).relu()

    statistics = {name: (torch.rand(3, 1, 1) + 0.2).half() for name in ("mean", "deviation")}
    frames = torch.randint(256, (2, 18, 22, 3) if channels_last else (2, 3, 18, 22), dtype=torch.uint8)
    return Function(convolve, weight=torch.randn(16, 3, size, size).half(), **statistics), (frames,)


@pytest.mark.gpu
@pytest.mark.parametrize("case", [(3, False, True), (7, True, True), (3, True, False)])
def test_the_first_convolution_converts_the_pixels(cuda, case):
    model, inputs = stem(*case)
    any_batch = (({0: torch.export.Dim("batch", max=8)},),)
    for steps in (check(model, inputs, cuda).report().steps, lower(model, inputs, 86, dynamic_shapes=any_batch).steps):
        assert steps[0].kernel == "matmul_patches" and "div" in steps[0].detail


def test_the_benchmark_s_detector_finds_pytorch_s_boxes_without_a_wait(tmp_path):
    pytest.importorskip("onnx")
    from bench import detector, detector_model

    model, path = detector_model.build(160, "cpu"), tmp_path / "detector.onnx"
    frames = torch.cat([detector_model.frames(count, 160, empty=count == 1) for count in (4, 1)])
    detector_model.export(model, frames[:1], path)
    engine = tensorweld.compile(path, backend="cpu")
    counts = engine.run({"frames": frames.numpy()})["count"][:, 0]
    with torch.no_grad():
        expected = detector.suppress(*model(frames)).bincount(minlength=5).clamp_max(detector_model.MOST_BOXES)
    np.testing.assert_array_equal(counts, expected)
    assert counts.sum() > 0 and counts[-1] == 0 and not engine.report().synchronizations
