"""An engine that needs no torch."""

import numpy as np
import pytest
import torch

import tensorweld
from checking import Function, device_of
from tensorweld._standalone import StandaloneEngine


class Foreign:
    """A tensor of a library that speaks only DLPack."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


def from_dlpack(tensor):
    return Foreign(torch.from_dlpack(tensor))


def standalone(function, inputs, backend, **options):
    return StandaloneEngine(tensorweld.compile(Function(function), inputs, backend=backend, **options))


@pytest.fixture
def engine(backend):
    return standalone(lambda a, b: (a * b, a.sum(1)), (torch.ones(4, 6), torch.ones(6)), backend, dynamic_shapes=True)


def test_numpy_arrays_of_any_layout(engine):
    whole = np.random.default_rng(0).standard_normal((12, 12), dtype=np.float32)
    b = whole[0, 1:7]
    layouts = [
        whole[:3, :6],
        whole[:6, :5].T,
        whole[::-2, ::2],
        np.broadcast_to(b, (2, 6)),
        whole[:2, :6].astype(">f4"),
    ]
    for a in layouts:
        product, total = engine(a, b)
        np.testing.assert_allclose(product, a * b)
        np.testing.assert_allclose(total, a.sum(1), atol=1e-5)
        assert product.flags.writeable


def test_the_kind_that_goes_in_comes_out(engine, backend):
    a, b = torch.randn(6, 9, device=device_of(backend))[:, 1:4].t(), torch.randn(6, device=device_of(backend))
    for _ in range(2):
        torch.testing.assert_close(engine(a, b), (a * b, a.sum(1)))
    torch.testing.assert_close(engine(Foreign(a), Foreign(b))[0].tensor, a * b)
    first, second = engine.input_names
    results = engine.run({second: b.cpu().numpy(), first: a.cpu().numpy()})
    np.testing.assert_allclose(results[engine.output_names[0]], (a * b).cpu().numpy())
    assert len(engine.profile(a.cpu().numpy(), b.cpu().numpy()).microseconds) == len(engine.report().steps)


def test_bad_calls(engine):
    a, b = np.ones((4, 6), np.float32), np.ones(6, np.float32)
    for message, values in {
        "expected 2 arguments": (a,),
        "expected the dtype float32, got float64": (a, b.astype(np.float64)),
        "expected the dtype float32, got <U": (a, b.astype(str)),
        "expected a tensor, got list": (a, [1]),
        r"expected the shape .* got \[5\]": (a, b[:5]),
    }.items():
        with pytest.raises(tensorweld.Error, match=message):
            engine(*values)


def test_an_input_that_the_model_writes_to(backend):
    engine = standalone(lambda x: x.add_(1) * 2, torch.ones(3), backend)
    whole = np.zeros(6, np.float32)
    assert engine(whole[::2]).tolist() == [2, 2, 2]
    assert whole.tolist() == [1, 0] * 3
    whole.flags.writeable = False
    with pytest.raises(tensorweld.Error, match="read-only"):
        engine(whole[:3])


def test_scalars_bools_and_channels_last(backend):
    image = torch.randn(1, 3, 2, 2).contiguous(memory_format=torch.channels_last)
    engine = standalone(lambda x, limit: (x > limit, -limit), (image, torch.tensor(0.5)), backend)
    above, negated = engine(image.contiguous().numpy(), np.float32(0.25))
    np.testing.assert_array_equal(above, (image > 0.25).numpy(), strict=True)
    assert negated.shape == () and negated == -0.25


def test_bfloat16_through_ml_dtypes(backend):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    result = standalone(torch.neg, torch.ones(2, dtype=torch.bfloat16), backend)(np.array([1.5, -2], bfloat16))
    assert result.dtype == bfloat16 and result.tolist() == [-1.5, 2]
