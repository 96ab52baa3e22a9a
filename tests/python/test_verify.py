"""engine.verify and `tensorweld verify`."""

import json

import numpy as np
import pytest
import torch

import tensorweld
import weld_files
from checking import Function, device_of
from tensorweld.__main__ import main


class Block(torch.nn.Module):
    def __init__(self, activation=torch.nn.ReLU):
        super().__init__()
        self.first, self.norm = torch.nn.Linear(64, 128), torch.nn.LayerNorm(128)
        self.second, self.activation, self.last = torch.nn.Linear(128, 64), activation(), torch.nn.Linear(64, 64)

    def forward(self, x):
        y = self.last(self.activation(self.second(self.norm(self.first(x)))))[None, None]
        return torch.nn.functional.scaled_dot_product_attention(y, y, y)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_sound_engine_passes(backend, dtype):
    x = torch.randn(9, 64, dtype=dtype, device=device_of(backend))
    engine = tensorweld.compile(Block().to(x), x, backend=backend, dynamic_shapes=({0: torch.export.Dim("n", max=16)},))
    verification = engine.verify(x[:5])
    assert verification and verification.culprit is None, verification
    assert verification.kernels_checked >= (4 if backend == "cuda" else 0)
    with pytest.raises(tensorweld.Error, match="rtol to be 0 or more"):
        engine.verify(x, rtol=-1)


def test_the_state_stays_as_it_is(backend):
    x = torch.ones(1, 4, device=device_of(backend))
    at, cache = torch.tensor([1], device=x.device), torch.zeros(3, 4, device=x.device)
    model = Function(lambda x, at, cache: cache.index_copy_(0, at, x + cache[1:2]).sum(0), cache=cache)
    assert tensorweld.compile(model, (x, at), backend=backend).verify(x, at)
    assert not model.cache.any()


@pytest.mark.gpu
def test_a_fault_planted_in_one_kernel_is_named(cuda, tmp_path, capfd):
    path, x, files = tmp_path / "faulty.weld", torch.randn(9, 64), []
    for activation in torch.nn.ReLU, torch.nn.Tanh:
        tensorweld.compile(Block(activation), x, backend=cuda).save(path)
        files.append(weld_files.unpack(path.read_bytes()))
    (document, sections), (other, other_sections) = files
    sections[document["builds"][0]["bytes"]] = other_sections[other["builds"][0]["bytes"]]
    path.write_bytes(weld_files.pack(document, sections))

    verification = tensorweld.load(path, backend=cuda).verify(x.numpy(), reproducer=tmp_path / "fault")
    assert not verification and {"second", "activation"} <= set(verification.culprit.layers)
    assert "last" not in verification.culprit.layers and "values are wrong" in str(verification)
    assert main(["verify", str(path), "--json"]) == 3
    assert json.loads(capfd.readouterr().out)["culprit"]["layers"] == verification.culprit.layers
    # The reproducer is compiled anew, without the fault.
    assert main(["verify", verification.culprit.reproducer, "-i", str(tmp_path / "fault.safetensors")]) == 0


@pytest.mark.gpu
def test_the_layer_that_overflows_is_named(cuda):
    model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(3))).half()
    torch.nn.init.constant_(model[0].bias, 100)
    torch.nn.init.constant_(model[1].weight, 100)
    x = np.ones((4, 64), np.float16)
    verification = tensorweld.compile(model, torch.from_numpy(x), backend=cuda).verify(x)
    assert not verification and verification.culprit.layers == ["1"]
    assert "first to give NaN or infinity" in verification.culprit.problem


def overflowing():
    """A float32 model whose layer '1' overflows float16, but only on inputs that are larger than the example."""
    model = torch.nn.Sequential(*(torch.nn.Linear(64, 64, bias=False) for _ in range(4))).eval()
    for layer, value in zip(model, (1 / 64, 100, 1e-3, 0.01), strict=True):
        layer.weight.data.uniform_(0.5 * value, 1.5 * value)
    return model, torch.rand(4, 64), 100 * torch.rand(4, 64)


@pytest.mark.gpu
def test_a_layer_that_verify_names_can_be_kept_in_float32(cuda):
    model, example, x = overflowing()
    layers = tensorweld.compile(model, example, backend=cuda, precision="fp16").verify(x).culprit.layers
    assert layers == ["1"]
    engine = tensorweld.compile(model, example, backend=cuda, precision="fp16", keep_float32=layers)
    assert engine.verify(x) and engine.report().precision_error > 1e-5  # The other layers are still in float16.
    torch.testing.assert_close(engine(x), model(x), rtol=5e-3, atol=0)


@torch.no_grad()
def test_accelerate_and_the_command_line_keep_layers_too(tmp_path):
    (model, example, x), source, built = overflowing(), str(tmp_path / "model.weld"), str(tmp_path / "built.weld")
    expected = model(x)
    tensorweld.compile(model, example, backend="cpu").save(source)
    for keeps in (False, True):
        options = ["--precision", "fp16", *["--keep-float32", "1"] * keeps]
        assert main(["build", source, "-o", built, "--backend", "cpu", *options]) == 0
        tensorweld.accelerate(model, backend="cpu", precision="fp16", keep_float32=["1"] * keeps)
        for result in (model(x), tensorweld.load(built, backend="cpu")(x)):
            assert torch.allclose(result, expected, rtol=5e-3) == keeps


@pytest.mark.parametrize("precision", ["fp16", "bf16", "w4", "int8", "fp8"])
def test_a_kept_layer_is_exact_even_where_it_was_merged(precision):
    class Pair(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.left, self.right = torch.nn.Linear(128, 64), torch.nn.Linear(128, 128)

        def forward(self, x):
            return self.left(x).relu(), self.right(x).relu()

    model, x = Pair(), torch.randn(16, 128)
    for kept in ([], ["right"]):
        engine = tensorweld.compile(model, x, backend="cpu", precision=precision, keep_float32=kept)
        assert torch.allclose(engine(x)[1], model(x)[1], atol=1e-5) == bool(kept)
    with pytest.raises(tensorweld.Error, match="got 'righ'"):
        tensorweld.compile(model, x, backend="cpu", precision=precision, keep_float32=["righ"])
