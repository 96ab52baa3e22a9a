"""Published ONNX files, beside ONNX Runtime.

TENSORWELD_TEST_MODELS may name a folder that holds each repository in a folder of its own, such as `piper-voices`.
"""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from onnx_checking import compile_on, oracle_for, randn

pytestmark = pytest.mark.pretrained


def download(repository, file):
    from huggingface_hub import hf_hub_download

    root = os.environ.get("TENSORWELD_TEST_MODELS")
    return Path(root, repository.split("/")[-1], file) if root else hf_hub_download(repository, file)


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def skip_on_emulator(backend):
    if backend == "cuda" and not torch.cuda.is_available():
        pytest.skip("too large for the emulator")


def compare(model, backend, feeds, limit):
    engine, expect = compile_on(backend, model), oracle_for(backend)(model)
    for feed in feeds:
        for actual, expected in zip(engine.run(feed).values(), expect(feed), strict=True):
            assert relative_error(actual, expected) < limit


# An activation that is quantised during a call can round either way. ONNX Runtime's own optimiser changes the
# quantised model's result by 4e-3.
@pytest.mark.parametrize(("file", "limit"), [("model.onnx", 1e-5), ("model_quantized.onnx", 2e-2)])
def test_minilm(file, limit, backend):
    skip_on_emulator(backend)
    feeds = []
    for lengths in ([12, 7], [30]):
        ids = np.random.default_rng(0).integers(1000, 20000, (len(lengths), lengths[0]))
        mask = (np.arange(lengths[0]) < np.array(lengths)[:, None]).astype(np.int64)
        feeds.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    compare(download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), backend, feeds, limit)


def test_piper(backend):
    skip_on_emulator(backend)
    path = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    phonemes = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    # The first and the last scale are those of the noise.
    feeds = [
        {"input": phonemes[:, :count], "input_lengths": np.array([count]), "scales": np.float32([0, 1, 0])}
        for count in (15, 5)
    ]
    compare(path, backend, feeds, 1e-3)


def test_kokoro(backend):
    """In silence its vocoder takes the phase of rounding errors, so that even ONNX Runtime's optimiser changes the
    samples entirely. The graph is therefore compared in two halves, cut at the spectrum whose phase it takes."""
    skip_on_emulator(backend)
    model = onnx.load(download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    feed = {"input_ids": np.array([[0, 50, 83, 54, 57, 0]]), "style": randn(1, 256) / 20, "speed": np.float32([1.5])}
    [spectrum] = next(node for node in model.graph.node if node.op_type == "STFT").output
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(spectrum))
    waveform, ours = compile_on(backend, model).run(feed).values()
    expected_waveform, theirs = oracle_for(backend)(model)(feed)
    assert waveform.shape == expected_waveform.shape
    assert np.isfinite(waveform).all()
    # It is the sine of phases of thousands of radians, in float32.
    assert relative_error(ours, theirs) < 2e-2

    del model.graph.output[1]
    for node in model.graph.node:
        node.input[:] = ["spectrum" if name == spectrum else name for name in node.input]
    model.graph.input.append(
        onnx.helper.make_tensor_value_info("spectrum", onnx.TensorProto.FLOAT, [1, "frames", 11, 2])
    )
    actual = compile_on(backend, model).run(feed | {"spectrum": theirs})["waveform"]
    assert relative_error(actual, expected_waveform) < 1e-3
