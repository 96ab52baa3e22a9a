"""What cannot be compiled runs in PyTorch, between compiled parts."""

import numpy as np
import pytest
import torch
from torch.export import Dim

import tensorweld
from checking import MYSTERY, Function, check, device_of, mystery

ROWS = Dim("rows", min=1, max=40)
quiet = pytest.mark.filterwarnings("ignore:tensorweld leaves")


@torch.library.custom_op("tensorweld_tests::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


def sandwich():
    layers = [torch.nn.Linear(4, 8), Function(mystery), torch.nn.LayerNorm(8), Function(mystery), torch.nn.ReLU()]
    return torch.nn.Sequential(*layers).eval()


def test_a_custom_operator_is_named_once_and_reported():
    with pytest.warns(UserWarning) as caught:
        engine = tensorweld.compile(sandwich(), torch.randn(2, 4))
    (warning,) = caught
    assert str(warning.message).splitlines()[1:] == [f"  {MYSTERY} in '1' and 1 more: it is not supported"]
    assert warning.filename == __file__
    assert f"Not compiled: {MYSTERY}" in str(engine.report())
    for steps in (engine.report().steps, engine.profile(torch.randn(2, 4)).steps):
        assert [step.layers for step in steps if step.kernel == "pytorch"] == [["1"], ["3"]]
        assert steps[0].kernel != "pytorch" != steps[-1].kernel


@pytest.mark.parametrize("keywords", [{"backend": "cpu"}, {"require_full_compilation": True}])
def test_full_compilation_can_be_required(keywords):
    with pytest.raises(tensorweld.Error, match=MYSTERY):
        tensorweld.compile(sandwich(), torch.randn(2, 4), **keywords)


def test_parts_with_varying_sizes(backend):
    def function(x, weight):
        flat = mystery((x @ weight).flatten()[1:])
        return flat.sum() / x.shape[0] ** 0.5 + torch.arange(x.shape[0], device=x.device), flat * 2

    others = [[torch.randn(rows, 4)] for rows in (1, 17)]
    module, shapes = Function(function, weight=torch.randn(4, 3)), (({0: ROWS},),)
    check(module, [torch.randn(5, 4)], backend, others=others, dynamic_shapes=shapes, fallback_ops=[MYSTERY])


def rotate(x, turns):
    return torch.view_as_real(torch.view_as_complex((x + 1).view(-1, 2, 2)) * turns).flatten(1) * 2


def write_in_place(x, total):
    y = x + 1
    double_(y[0])
    total.add_(y)
    x[1] = mystery(total[0])
    return y * total


CASES = {
    "nonzero": (lambda x: mystery((x > 0).nonzero().float()).sum(0) + (x > 0).sum(), ["aten.nonzero.default", MYSTERY]),
    "mask": (lambda x: (mystery(x)[x[:, 0] > 0] @ x.t()).softmax(-1), [MYSTERY, "aten.index.Tensor"]),
    "item": (
        lambda x: mystery(x) * x.max().item() + 1,
        [MYSTERY, "aten._local_scalar_dense.default", "aten.mul.Tensor"],
    ),
    "integer": (
        lambda x: mystery(x) + (x[0, 0] * 9).long().item(),
        [MYSTERY, "aten._local_scalar_dense.default", "aten.add.Tensor"],
    ),
    "cond": (lambda x: torch.cond(x.sum() > 0, lambda y: mystery(y), lambda y: y.cos(), (x * 2,)) + 1, ["cond"]),
    "beside_a_cond": (
        lambda x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (mystery(x),)),
        [MYSTERY],
    ),
    "counts": (lambda x: x.round().unique(return_counts=True)[1] * 2, ["aten._unique2.default", "aten.mul.Tensor"]),
    "several_results": (
        lambda x: sum(part.abs().sum() for part in torch.linalg.qr(x.double() * 2)),
        ["aten.linalg_qr.default"],
    ),
    "strides": (lambda x: (x * 2)[:, ::2].as_strided((2, 2), (1, 3)) + 1, ["aten.as_strided.default"]),
    "beyond_a_view": (lambda x: (x * 2)[1].as_strided((2, 4), (4, 1)) + 1, ["aten.as_strided.default"]),
    "bytes": (
        lambda x: torch.nn.functional.interpolate((x.abs() * 40).byte()[None, None], (5, 7), mode="bilinear"),
        ["aten.upsample_bilinear2d.vec"],
    ),
    "complex": (
        Function(rotate, turns=torch.polar(torch.ones(2), torch.tensor([1.0, 2.0]))),
        ["aten.view_as_complex.default", "aten.mul.Tensor", "aten.view_as_real.default"],
    ),
    "writes": (Function(write_in_place, total=torch.zeros(3, 4)), ["tensorweld_tests.double_.default", MYSTERY]),
}


@pytest.mark.parametrize("name", CASES)
def test_kinds_of_fallback(name, backend):
    if name == "bytes" and device_of(backend) == "cuda":
        pytest.skip("PyTorch cannot resize bytes on a GPU")
    function, left = CASES[name]
    if name == "counts":
        (traced,) = torch.export.export(Function(function), (torch.ones(2),)).graph.output_node().args[0]
        left = [] if traced.meta["val"].dtype == torch.int64 else left  # Newer versions trace their true dtype.
    others = [[torch.randn(3, 4) + 1], [-torch.rand(3, 4) - torch.eye(3, 4)]]
    check(function, [torch.randn(3, 4)], backend, others=others, fallback_ops=left)


@quiet
def test_calls_are_checked_and_converted_as_any_engine_s():
    model = Function(lambda batch, scale: {"y": mystery(batch["x"].view(-1)) * scale, "none": None})
    engine = tensorweld.compile(model, ({"x": torch.ones(2, 3)}, 2))
    x = torch.randn(3, 2).t()
    expected = model({"x": x.contiguous()}, 2)
    torch.testing.assert_close(engine({"x": x}, 2), expected)
    np.testing.assert_array_equal(engine({"x": x.numpy()}, 2)["y"], expected["y"].numpy())
    for wrong, message in [(x.t(), r"shape \[2, 3\]"), (x.double(), "dtype float32"), (x.to("meta"), "tensor on cpu")]:
        with pytest.raises(tensorweld.Error, match=message):
            engine({"x": wrong}, 2)


@quiet
def test_weights_are_copied_on_both_sides():
    model = Function(lambda x, weight: mystery(weight) + x * weight, weight=torch.randn(4))
    x = torch.randn(4)
    engine, expected = tensorweld.compile(model, x), model(x)
    model.weight.zero_()
    torch.testing.assert_close(engine(x), expected)


@quiet
def test_an_ambient_autocast_reaches_every_part():
    model, x = sandwich(), torch.randn(2, 4)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(tensorweld.compile(model, x)(x), model(x), atol=2**-6, rtol=2**-6)
