"""Calling an engine, and what it says about itself."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tensorweld
from checking import Function, check, device_of
from tensorweld import _testing


class Scorer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(4, 3)

    def forward(self, x, offset, squash=False):
        y = self.head(x) + offset
        return y.tanh() if squash else y


@pytest.fixture
def scorer(backend):
    """An engine, its inputs and the right result."""
    device = device_of(backend)
    model, inputs = Scorer().to(device), (torch.randn(2, 4, device=device), torch.randn(3, device=device))
    return tensorweld.compile(model, inputs, backend=backend), *inputs, model(*inputs).detach()


def test_arguments_by_position_keyword_and_name(scorer):
    engine, x, offset, expected = scorer
    torch.testing.assert_close(engine(x, offset), expected)
    torch.testing.assert_close(engine(offset=offset, x=x), expected)
    torch.testing.assert_close(engine(x, offset, squash=False), expected)
    torch.testing.assert_close(engine.run({"offset": offset, "x": x}), {"output": expected})


def test_numpy_in_numpy_out(scorer):
    engine, x, offset, expected = scorer
    backwards = np.broadcast_to(offset.flip(0).cpu().numpy(), (3,))[::-1]
    result = engine(x.cpu().numpy(), backwards)
    assert isinstance(result, np.ndarray)
    torch.testing.assert_close(torch.from_numpy(result), expected.cpu())


def test_misaligned_and_broadcast_inputs(scorer):
    engine, x, offset, expected = scorer
    misaligned = torch.cat([offset[:1], x.flatten()])[1:].view(2, 4).requires_grad_()
    torch.testing.assert_close(engine(misaligned, offset), expected)
    torch.testing.assert_close(engine(x[:1].expand(2, 4), offset), expected[:1].expand(2, 3))


def test_results_belong_to_the_caller(scorer):
    engine, x, offset, expected = scorer
    first = engine(x, offset)
    engine(x * 2, offset)
    torch.testing.assert_close(first, expected)


def test_threads_share_an_engine(scorer):
    engine, x, offset, expected = scorer
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: engine(x, offset + i), range(16)))
    torch.testing.assert_close(results, [expected + i for i in range(16)])


BAD_CALLS = {
    r"expected 2 arguments \(x, offset\), got 1 positional": lambda e, x, o: e(x),
    r"expected 2 arguments \(x, offset\), got 4 positional": lambda e, x, o: e(x, o, o, o),
    r"got 2 positional and squash": lambda e, x, o: e(x, o, squash=True),
    r"got 2 positional and x": lambda e, x, o: e(x, o, x=x),
    r"input 'x': expected the shape \[2, 4\], got \[4, 2\]": lambda e, x, o: e(x.t(), o),
    r"input 'x': expected the shape \[2, 4\], got \[8\]": lambda e, x, o: e(x.flatten(), o),
    r"input 'offset': expected the dtype float32, got float16": lambda e, x, o: e(x, o.half()),
    r"input 'offset': expected the dtype float32, got torch.complex64": lambda e, x, o: e(x, o.cfloat()),
    r"input 'x': expected a tensor on (cpu|cuda:0), got one on meta": lambda e, x, o: e(x.to("meta"), o),
    r"input 'offset': expected a tensor, got list": lambda e, x, o: e(x, [1, 2, 3]),
    r"input 'offset': expected an array of numbers": lambda e, x, o: e(x, np.array(["a", "b", "c"])),
    r"expected the inputs \['x', 'offset'\], got \['x', 'bias'\]": lambda e, x, o: e.run({"x": x, "bias": o}),
}


def test_bad_calls_are_explained_and_do_no_harm(scorer):
    engine, x, offset, expected = scorer
    for message, call in BAD_CALLS.items():
        with pytest.raises(tensorweld.Error, match=message):
            call(engine, x, offset)
    torch.testing.assert_close(engine(x, offset), expected)


def test_an_index_out_of_range_is_an_error(backend):
    ids = torch.tensor([1, 2], device=device_of(backend))
    table = torch.nn.Embedding(3, 4).to(ids.device)
    engine = tensorweld.compile(table, ids, backend=backend)
    with pytest.raises(tensorweld.Error, match="index"):
        engine(ids + 1)
        engine.synchronize()
    torch.testing.assert_close(engine(ids), table(ids))


def test_report_and_profile(scorer, backend):
    engine, x, offset, _ = scorer
    report, profile = engine.report(), engine.profile(x, offset)
    assert f"because backend='{backend}' was given" in str(report)
    assert any("head" in step.layers for step in report.steps)
    assert report.weight_bytes >= 15 * 4
    assert len(profile.microseconds) == len(report.steps)
    assert "head" in str(profile)


def test_nested_arguments_and_constants(backend):
    def function(pair, options):
        return {"sum": pair[0] + pair[1] * options["factor"], "rest": [None, 3, pair[0]]}

    a, b = torch.randn(2, 3, device=device_of(backend))
    engine = check(function, [(a, b), {"factor": 2}], backend)
    assert engine.output_names == ["sum", "rest.2"]
    with pytest.raises(tensorweld.Error, match="expected the example's value 2, got 3"):
        engine((a, b), {"factor": 3})
    with pytest.raises(tensorweld.Error, match="not nested as the example"):
        engine((a, b, b), {"factor": 2})


def test_one_tensor_twice_in_the_example_is_two_inputs():
    x = torch.ones(3)
    engine = tensorweld.compile(Function(torch.sub), (x, x), backend="cpu")
    assert torch.equal(engine(3 * x, x), 2 * x)


def test_channels_last_in_and_out_costs_no_transpose(backend):
    device = device_of(backend)
    model = torch.nn.Conv2d(8, 16, 3).to(device, memory_format=torch.channels_last)
    x = torch.randn(2, 8, 5, 6, device=device).contiguous(memory_format=torch.channels_last)
    # Export traces without cuDNN, so on a GPU a convolution's result is contiguous where eager's is channels-last.
    [traced] = torch.export.export(model, (x,)).graph.output_node().args[0]
    assert check(model, [x], backend)(x).stride() == traced.meta["val"].stride()
    assert device == "cuda" or "transpose" not in _testing.optimized_graph(model, x)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")
class TestWithCudaTensors:
    def test_the_current_stream_is_used(self):
        x = torch.zeros(1024, device="cuda")
        engine = tensorweld.compile(Function(torch.neg), x)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(20_000_000)
            assert engine(x.add_(1)).eq(-1).all()

    def test_a_host_tensor_is_refused(self):
        engine = tensorweld.compile(Function(torch.neg), torch.ones(3, device="cuda"))
        with pytest.raises(tensorweld.Error, match="expected a tensor on cuda:0, got one on cpu"):
            engine(torch.ones(3))

    def test_results_follow_the_inputs_of_a_host_model(self):
        x = torch.ones(3)
        engine = tensorweld.compile(Function(torch.neg), x, device="cuda")
        assert torch.equal(engine(x), -x)
        assert torch.equal(engine(x.cuda()), -x.cuda())

    def test_the_cpu_back_end_runs_a_model_that_is_on_the_gpu(self):
        x = torch.ones(3, device="cuda")
        module = Function(lambda x, total, step: total.add_(x * step) + 1, total=0 * x, step=2 * x)
        assert torch.equal(tensorweld.compile(module, x, backend="cpu")(x), 3 * x)
        assert torch.equal(module.total, 2 * x)
