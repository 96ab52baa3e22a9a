"""CUDA source for a custom operator."""

import pytest
import torch
from torch.export import Dim

import tensorweld
from checking import Function, check
from tensorweld import _testing, kernels

SOURCE = """
extern "C" __global__ void __launch_bounds__(64) split(const float* __restrict__ x, const float* shift, float* above,
                                                       bool* is_below, int columns, float scale) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  if (column >= columns) return;
  const int i = blockIdx.y * columns + column;
  const float value = x[i] * scale + shift[column];
  above[i] = value > 0 ? value : 0;
  is_below[i] = value < 0;
}
"""


@torch.library.custom_op("tensorweld_tests::split", mutates_args=())
def split(x: torch.Tensor, shift: torch.Tensor, scale: float = 2.0) -> tuple[torch.Tensor, torch.Tensor]:
    value = (x * scale + shift).contiguous()
    return value.relu(), value < 0


@split.register_fake
def _(x, shift, scale=2.0):
    return x.new_empty(x.shape), x.new_empty(x.shape, dtype=torch.bool)


@kernels.register("tensorweld_tests::split", SOURCE, "split")
def _(x, shift, scale):
    rows, columns = x.shape
    return kernels.Launch(grid=((columns + 63) // 64, rows), threads=64, scalars=[columns, scale])


def model():
    def function(x, shift):
        above, is_below = split(x.t().sin(), shift)
        return above, split(above - is_below.float(), shift, 0.3)[1]

    return Function(function, shift=torch.randn(70))


@pytest.mark.gpu
def test_it_runs_among_the_engine_s_kernels(cuda):
    shapes = (({1: Dim("rows", min=1, max=50)},),)
    engine = check(model(), [torch.randn(70, 3)], cuda, others=[[torch.randn(70, 11)]], dynamic_shapes=shapes)
    assert [step.kernel for step in engine.report().steps] == ["map", "custom", "map", "custom"]


@pytest.mark.gpu
def test_it_is_saved_with_the_engine(cuda, tmp_path):
    module, x = model(), torch.randn(70, 3)
    tensorweld.compile(module, x, backend=cuda).save(tmp_path / "model.weld")
    loaded = tensorweld.load(tmp_path / "model.weld")
    assert "custom" in [step.kernel for step in loaded.report().steps]
    torch.testing.assert_close(tuple(loaded(x)), module(x))


def test_it_compiles_for_a_gpu():
    program = _testing.lower(model(), (torch.randn(70, 3),), 90, binaries=True)
    assert all(kernel.binary.startswith(b"\x7fELF") for kernel in program.kernels)


def test_on_the_cpu_pytorch_runs_the_operator():
    check(model(), [torch.randn(70, 3)], "cpu", fallback_ops=["tensorweld_tests.split.default"])
    with pytest.raises(tensorweld.Error, match="its CUDA kernel needs a GPU"):
        tensorweld.compile(model(), torch.randn(70, 3), backend="cpu")


def test_an_error_in_the_source_names_its_line(monkeypatch):
    monkeypatch.setattr(kernels, "_registered", {})
    kernels.register("tensorweld_tests::split", "\n__global__ void split() { oops; }", "split")(
        lambda *_: kernels.Launch(1, 32)
    )
    with pytest.raises(tensorweld.Error, match=r"split\(2\).*oops|split:2.*oops"):
        _testing.lower(model(), (torch.randn(70, 3),), 90, binaries=True)
