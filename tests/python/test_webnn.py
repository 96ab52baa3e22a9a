import asyncio
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tensorweld
from tensorweld import _core, webnn

BATCH = {"name": "batch", "maxSize": 8}


@pytest.fixture
def context(backend):
    return webnn.ML().create_context(backend=backend)


@pytest.fixture
def cpu():
    return webnn.ML().create_context(accelerated=False)


def run(context, make, *arrays):
    b = context.create_graph_builder()
    inputs = {f"x{i}": array for i, array in enumerate(arrays)}
    operands = [b.input(name, array.shape, array.dtype.name) for name, array in inputs.items()]
    return context.compute(b.build({"y": make(b, *operands)}), inputs)["y"]


def floats(values):
    return np.array(values, np.float32)


def normal(*shape):
    return torch.randn(shape).numpy()


def relu_graph(context, shape):
    b = context.create_graph_builder()
    return b.build({"y": b.relu(b.input("x", shape, "float32"))})


def test_the_dropin_package_is_this_one():
    import webnn as dropin
    from webnn._rustnn import MLDeviceTensor
    from webnn.hub import Hub

    assert Hub is webnn.Hub
    assert (dropin.ML, dropin.__version__, MLDeviceTensor) == (webnn.ML, webnn.__version__, webnn.MLDeviceTensor)


def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "webnn_dense.py"))
    assert "[[14.0, 0.0], [32.0, 0.0]]" in capsys.readouterr().out


def test_accelerated_tells_where_the_graph_runs(context, backend):
    assert context.accelerated == (backend == "cuda")
    assert context.report(relu_graph(context, [2])).backend == context.backend_info()["backend"] == backend


def test_the_gpu_is_chosen_if_there_is_one(monkeypatch):
    reason = _core.cuda_unavailable_reason()
    context = webnn.ML().create_context()
    assert context.accelerated == (not reason)
    assert context.backend_info().get("fallback_reason", "").removeprefix("there is ") == reason
    assert not webnn.ML().create_context(device_type="cpu").accelerated
    monkeypatch.setenv("TENSORWELD_BACKEND", "cpu")
    assert not webnn.ML().create_context().accelerated
    with pytest.raises(RuntimeError, match="no Core ML back end"):
        webnn.ML().create_context(backend="coreml")
    with pytest.raises(ValueError, match="got 'turbo'"):
        webnn.ML().create_context("turbo")


# Faults that other implementations have had


def test_every_read_sees_its_own_dispatch(context):
    b = context.create_graph_builder()
    graph = b.build({"y": b.reshape(b.input("x", [2, 2], "int32"), [4])})
    x, y = context.create_host_tensor([2, 2], "int32"), context.create_host_tensor([4], "int32")
    for start in range(2000):
        values = np.arange(start + 1, start + 5)
        context.write_tensor(x, values.reshape(2, 2))
        context.dispatch(graph, {"x": x}, {"y": y})
        assert context.read_tensor(y).tolist() == values.tolist()


def test_a_reduction_over_no_axes_still_maps(context):
    assert run(context, lambda b, x: b.reduce_l1(x, axes=[]), floats([-2, 3])).tolist() == [2, 3]


def test_pads_are_top_bottom_left_right(context):
    y = run(
        context, lambda b, x, w: b.conv2d(x, w, pads=[1, 2, 0, 0]), floats(np.ones((1, 1, 3, 3))), floats([[[[2]]]])
    )
    assert y[0, 0].tolist() == [[row] * 3 for row in (0, 2, 2, 2, 0, 0)]


def test_scales_apply_to_blocks(context):
    y = run(context, lambda b, x, scale: b.dequantize_linear(x, scale), np.ones(4, np.int8), floats([2, 3]))
    assert y.tolist() == [2, 2, 3, 3]


def test_a_graph_of_constants_runs(context):
    y = run(context, lambda b: b.add(b.constant(floats(range(100))), b.constant(1.0)))
    assert y.tolist() == list(range(1, 101))


def test_a_partial_window_averages_what_it_holds(context):
    y = run(
        context, lambda b, x: b.average_pool2d(x, [1, 2], [1, 2], output_shape_rounding="ceil"), floats([[[[1, 2, 3]]]])
    )
    assert y.ravel().tolist() == [1.5, 3]


@pytest.mark.parametrize("epsilon", [None, 1e-6])
@pytest.mark.parametrize("square", [lambda b, x: b.mul(x, x), lambda b, x: b.pow(x, b.constant(np.float16(2)))])
def test_spelled_out_rms_normalisation_does_not_overflow(context, square, epsilon):
    def rms(b, x):
        mean = b.reduce_mean(square(b, x), [1], keep_dimensions=True)
        return b.div(x, b.sqrt(mean if epsilon is None else b.add(mean, b.constant(np.float16(epsilon)))))

    assert run(context, rms, np.array([[300, 300]], np.float16)).tolist() == [[1, 1]]


# What the conformance cases leave out


def test_dilated_average_pooling_skips_padding(context):
    y = run(
        context,
        lambda b, x: b.average_pool2d(x, [1, 3], dilations=[1, 2], pads=[0, 0, 3, 1]),
        floats([[[[1, 2, 4, 8]]]]),
    )
    assert y.ravel().tolist() == [2, 2.5, 5, 2.5]


def test_indices_count_from_the_end_then_clamp(context):
    x, indices = floats([10, 20, 30]), np.array([-1, -9, 2**40], np.int64)
    assert run(context, lambda b, x, i: b.gather_elements(x, i), x, indices).tolist() == [30, 10, 30]
    y = run(context, lambda b, x, i, u: b.scatter_nd(x, i, u), x, indices[1:, None], floats([1, 2]))
    assert y.tolist() == [1, 20, 2]


def test_quantising_to_32_bits_saturates(context):
    y = run(
        context, lambda b, *xs: b.quantize_linear(*xs), floats([3e38, -3e38, 2.5]), floats([1]), np.int32([2**24 + 1])
    )
    assert y.tolist() == [2**31 - 1, -(2**31), 2**24 + 3]


def test_a_bidirectional_lstm_matches_pytorch(cpu):
    lstm = torch.nn.LSTM(3, 4, bidirectional=True).requires_grad_(False)
    x = normal(5, 2, 3)

    def make(b, x):
        w, r, bias, r_bias = (b.constant(np.stack(pair)) for pair in zip(*lstm.all_weights, strict=True))
        return b.lstm(x, w, r, 5, 4, bias, r_bias, return_sequence=True, direction="both", layout="ifgo")[2]

    assert_allclose(run(cpu, make, x).transpose(0, 2, 1, 3).reshape(5, 2, 8), lstm(torch.tensor(x))[0], atol=1e-6)


def test_a_gru_matches_pytorch(context):
    gru = torch.nn.GRU(3, 4).requires_grad_(False)
    x = normal(2, 2, 3)

    def make(b, x):
        w, r, bias, r_bias = (b.constant(values[None].numpy()) for values in gru.all_weights[0])
        return b.gru(x, w, r, 2, 4, bias, r_bias, layout="rzn")[0]

    assert_allclose(run(context, make, x), gru(torch.tensor(x))[1], atol=1e-6)


def test_pywebnns_additions(cpu):
    x = normal(2, 1, 3, 3)
    assert run(cpu, lambda b, x: b.shape(b.unsqueeze(b.squeeze(x), [3, 0])), x).tolist() == [1, 2, 3, 1, 3]
    assert_array_equal(run(cpu, lambda b, x: b.global_max_pool(x), x), x.max((2, 3), keepdims=True))
    trailing = run(cpu, lambda b, x: b.layer_normalization(x, b.constant(floats([1, 1, 1]))), x)
    assert_allclose(trailing, torch.layer_norm(torch.tensor(x), [3]), atol=1e-6)
    assert run(cpu, lambda b, x: b.logical_not(x), floats([0, 0.5])).tolist() == [1, 0]
    assert run(cpu, lambda b, x: b.cast(b.cast(x, "bfloat16"), "float32"), floats([257])).tolist() == [256]


def test_operator_limits(cpu):
    limits = cpu.op_support_limits()
    assert limits["conv2d"]["filter"] == {
        "dataTypes": ["float32", "float16", "bfloat16"],
        "rankRange": {"min": 4, "max": 4},
    }
    assert limits["greater"]["output"]["dataTypes"] == ["uint8"]
    assert "int4" in limits["constant"]["dataTypes"]


# Validation


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda b, t: b.add(t(2, 3), t(4), label="sum"),
            r"add 'sum' of a float32 \[2, 3\], b float32 \[4\]: .*broadcast",
        ),
        (lambda b, t: b.add(t(2), t(2, type="int32")), "data type float32 for b, got int32"),
        (lambda b, t: b.add(t(2), 1), "an operand for b, got 1"),
        (lambda b, t: b.exp(t(2, type="int32")), "float32 or float16"),
        (lambda b, t: b.matmul(t(3), t(3, 2)), "rank from 2 to 8 for a, got 1"),
        (lambda b, t: b.gemm(t(2, 3), t(3, 4), t(3)), "broadcast"),
        (lambda b, t: b.softmax(t(2, 3), 2), "from 0 to 1 for axis, got 2"),
        (lambda b, t: b.reduce_sum(t(2, 3), [1, 1]), "distinct axes"),
        (lambda b, t: b.clamp(t(2), 2, 1), "at most maxValue"),
        (lambda b, t: b.elu(t(2), float("nan")), "finite number for alpha"),
        (lambda b, t: b.cast(t(2), "float8"), "data types float32, .* got 'float8'"),
        (lambda b, t: b.reshape(t(2, 3), [4]), "6 elements"),
        (lambda b, t: b.expand(t(1), [2**31 - 1] * 4), "at most 2147483647 elements"),
        (lambda b, t: b.tile(t(9, 9, 9), [2**31 - 1] * 3), "dimensions from 1 to"),
        (lambda b, t: b.transpose(t(2, 3), [0]), "each axis"),
        (lambda b, t: b.slice(t(4), [2], [3]), "at least 5, got 4"),
        (lambda b, t: b.split(t(5), 2), "add up to the size 5"),
        (lambda b, t: b.concat([], 0), "1 to 8192 tensors"),
        (lambda b, t: b.pad(t(3), [3, 0], "reflection"), "at least 4, got 3"),
        (lambda b, t: b.gather_elements(t(2, 3), t(2, 2, type="int32")), r"shape \[2, 3\] for indices"),
        (lambda b, t: b.scatter_nd(t(2, 3), t(1, 1, type="int32"), t(3)), r"shape \[1, 3\] for updates"),
        (lambda b, t: b.conv2d(t(1, 1, 2, 2), t(1, 1, 3, 3)), "at least 3, got 2"),
        (lambda b, t: b.conv2d(t(1, 1, 2, 2), t(1, 1, 1, 1), strides=[0, 1]), "for strides, got 0"),
        (lambda b, t: b.conv2d(t(1, 1, 2, 2), t(1, 1, 1, 1), input_layout="chw"), "one of nchw, nhwc"),
        (lambda b, t: b.conv_transpose2d(t(1, 1, 2, 2), t(1, 1, 1, 1), output_padding=[1, 0]), "from 2 to 2, got 3"),
        (lambda b, t: b.max_pool2d(t(1, 1, 4, 4), [2, 2], output_sizes=[2, 2]), "for outputSizes"),
        (lambda b, t: b.resample2d(t(1, 1, 2, 2), scales=[0.1, 1]), "dimensions from 1"),
        (lambda b, t: b.dequantize_linear(t(5, type="int8"), t(2)), "divide"),
        (lambda b, t: b.gru(t(2, 1, 3), t(1, 12, 3), t(1, 12, 4), 3, 4), "3 steps, got 2"),
        (lambda b, t: t(0), "input 'x0': expected dimensions from 1"),
        (lambda b, t: (t(1), b.input("x0", [1], "int8")), "no other input"),
        (lambda b, t: (t(BATCH), t({**BATCH, "maxSize": 9})), "keep its maxSize of 8"),
        (lambda b, t: t({**BATCH, "name": "\t0"}), "control characters"),
        (lambda b, t: b.expand(t(1), [BATCH]), "dimension that an operand has"),
        (lambda b, t: b.constant(floats([1, 2]), [3]), "12 bytes"),
        (lambda b, t: b.constant([8], data_type="int4"), "from -8 to 7"),
        (lambda b, t: b.relu(webnn.MLGraphBuilder().input("x", [1], "float32")), "of this builder"),
        (lambda b, t: b.build({}), "at least one output"),
    ],
)
def test_an_invalid_call_fails_at_once_and_harms_nothing(cpu, call, message):
    b = cpu.create_graph_builder()
    names = (f"x{i}" for i in range(9))
    with pytest.raises(ValueError, match=message) as caught:
        call(b, lambda *shape, type="float32": b.input(next(names), shape, type))
    assert isinstance(caught.value, tensorweld.Error)
    graph = b.build({"y": b.neg(b.input("z", [1], "int32"))})
    assert cpu.compute(graph, {"z": [3]})["y"].tolist() == [-3]


def test_a_builder_builds_once(cpu):
    b = cpu.create_graph_builder()
    y = b.relu(b.input("x", [1], "float32"))
    b.build({"y": y})
    with pytest.raises(RuntimeError, match="has built its graph"):
        b.relu(y)


def test_compute_converts_and_checks_its_inputs(cpu):
    graph = relu_graph(cpu, [2, 2])
    assert cpu.compute(graph, {"x": np.array([[1, -2], [3, 4]]).T})["y"].tolist() == [[1, 3], [0, 4]]
    with pytest.raises(ValueError, match=r"expected \['x'\], got \['z'\]"):
        cpu.compute(graph, {"z": 1})
    with pytest.raises(ValueError, match=r"input 'x': expected float32 \[2, 2\], got float32 \[4\]"):
        cpu.compute(graph, {"x": [1, 2, 3, 4]})


def test_dispatch_checks_its_tensors(cpu):
    graph = relu_graph(cpu, [2])
    other = webnn.ML().create_context(accelerated=False)
    x, y = cpu.create_tensor([2], "float32"), cpu.create_tensor([2], "float32")
    for inputs, message in [
        ({}, "expected the inputs"),
        ({"x": x, "z": x}, "expected the inputs"),
        ({"x": y}, "of its own"),
        ({"x": cpu.create_tensor([2], "int32")}, "got int32"),
        ({"x": cpu.create_constant_tensor(floats([1, 2]))}, "not constant"),
        ({"x": other.create_tensor([2], "float32")}, "tensor of this context"),
        ({"x": floats([1, 2])}, "expected an MLTensor"),
    ]:
        with pytest.raises(ValueError, match=message):
            cpu.dispatch(graph, inputs, {"y": y})
    with pytest.raises(ValueError, match="graph of this context"):
        other.compute(graph, {"x": [1, 2]})
    with pytest.raises(RuntimeError, match="not readable"):
        cpu.read_tensor(x)
    with pytest.raises(RuntimeError, match="not writable"):
        cpu.write_tensor(x, [1, 2])


# Tensors and lifetimes


def test_state_stays_on_the_device_between_dispatches(context):
    step = context.create_constant_tensor(floats(range(32)))
    b = context.create_graph_builder()
    total = b.add(b.input("x", [32], "float32"), b.constant(step))
    step.destroy()
    graph = b.build({"y": total})
    x, y = (context.create_device_tensor(graph, [32], "float32") for _ in range(2))
    for _ in range(3):
        context.dispatch(graph, {"x": x}, {"y": y})
        x, y = y, x
    assert x.read().tolist() == list(range(0, 96, 3))


@pytest.mark.parametrize(
    ("data_type", "values"), [("int4", [-8, 7, -1]), ("uint4", [15, 0, 9]), ("uint64", [2**64 - 1])]
)
def test_a_tensor_keeps_its_data_type(context, data_type, values):
    tensor = context.create_host_tensor([len(values)], data_type)
    assert not context.read_tensor(tensor).any()
    context.write_tensor(tensor, values)
    assert context.read_tensor(tensor).tolist() == values


def test_destroying(context):
    first, second = relu_graph(context, [1]), relu_graph(context, [1])
    tensor = context.create_host_tensor([1], "float32")
    for _ in range(2):
        first.destroy()
        tensor.destroy()
    with pytest.raises(RuntimeError, match="graph is destroyed"):
        context.compute(first, {"x": [1]})
    with pytest.raises(RuntimeError, match="tensor is destroyed"):
        context.read_tensor(tensor)
    assert not context.lost
    context.destroy()
    assert context.lost
    with pytest.raises(RuntimeError, match="context is destroyed"):
        context.compute(second, {"x": [1]})


def test_coroutines_take_effect_in_order(context):
    graph = relu_graph(context, [1])
    waiting = webnn.AsyncMLContext(context)
    x, y = waiting.create_tensor([1], "float32"), waiting.create_tensor([1], "float32")

    async def main():
        calls = []
        for n in range(20):
            calls += [
                waiting.write_tensor_async(x, [n]),
                waiting.dispatch(graph, {"x": x}, {"y": y}),
                waiting.read_tensor_async(y),
            ]
        return await asyncio.gather(*calls)

    assert [result.item() for result in asyncio.run(main())[2::3]] == list(range(20))


def test_threads_share_a_graph_of_no_context(context, cpu):
    b = webnn.MLGraphBuilder.new_uncompiled()
    graph = b.build({"y": b.relu(b.input("x", [1], "float32"))})
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: (context, cpu)[n % 2].compute(graph, {"x": [n]})["y"].item(), range(200))
    assert list(results) == list(range(200))


# Dynamic dimensions


def test_a_cache_grows_from_nothing(context):
    b = context.create_graph_builder()
    # Names are data, whatever they hold.
    past = b.input('past"\n*/', [{"name": "past length; */", "maxSize": 4}, 2], "float32")
    joined = b.concat([past, b.input("new", [1, 2], "float32")], 0, label="\n#error")
    graph = b.build({"all": b.reshape(joined, [joined.shape[0], 1, 2])})
    cache = np.zeros((0, 2))
    for n in range(5):
        cache = context.compute(graph, {past.name: cache, "new": [[n, -n]]})["all"][:, 0]
    assert cache.tolist() == [[n, -n] for n in range(5)]
    with pytest.raises(ValueError, match="at most 4"):
        context.compute(graph, {past.name: cache, "new": [[0, 0]]})


@pytest.mark.gpu
def test_spelled_out_attention_is_one_kernel(cuda):
    context = webnn.ML().create_context(backend=cuda)
    b = context.create_graph_builder()
    q, k, v = (b.input(name, [1, 2, {"name": "length", "maxSize": 64}, 16], "float16") for name in "qkv")
    scores = b.mul(b.matmul(q, b.transpose(k, [0, 1, 3, 2])), b.constant(np.float16(0.25)))
    graph = b.build({"y": b.matmul(b.softmax(scores, 3), v)})
    assert [step.kernel for step in context.report(graph).steps] == ["attention"]
    data = torch.randn(3, 1, 2, 9, 16).half()
    y = context.compute(graph, dict(zip("qkv", data.numpy(), strict=True)))["y"]
    assert_allclose(y, torch.nn.functional.scaled_dot_product_attention(*data.float()), atol=4e-3)


def test_an_input_may_have_a_derived_dimension(cpu):
    b = cpu.create_graph_builder()
    joined = b.concat([b.input("past", [BATCH], "int32"), b.input("new", [{"name": "n", "maxSize": 2}], "int32")], 0)
    graph = b.build({"y": b.mul(joined, b.input("mask", joined.shape, "int32"))})
    assert cpu.compute(graph, {"past": [1, 2], "new": [3], "mask": [1, 0, 1]})["y"].tolist() == [1, 0, 3]
    with pytest.raises(ValueError, match="input 'mask'"):
        cpu.compute(graph, {"past": [1, 2], "new": [3], "mask": [1, 0]})


def test_tensors_are_resized_between_dispatches(context):
    graph = relu_graph(context, [BATCH])
    x, y = context.create_host_tensor([1], "float32"), context.create_host_tensor([1], "float32")
    context.write_tensor(x, [7])
    context.set_tensor_capacity(x, [8])
    assert context.read_tensor(x).tolist() == [7]
    for count in (8, 3):
        context.resize_tensor(x, [count])
        context.write_tensor(x, range(count))
        with pytest.raises(ValueError, match="output 'y'"):
            context.dispatch(graph, {"x": x}, {"y": y})
        context.resize_tensor(y, [count])
        context.dispatch(graph, {"x": x}, {"y": y})
        assert context.read_tensor(y).tolist() == list(range(count))


def test_dynamic_dimensions_are_checked_at_each_call(cpu):
    b = cpu.create_graph_builder()
    graph = b.build({"y": b.slice(b.add(b.input("p", [BATCH], "int32"), b.input("q", [BATCH], "int32")), [1], [2])})
    assert cpu.compute(graph, {"p": [1, 2, 3], "q": [1, 1, 1]})["y"].tolist() == [3, 4]
    with pytest.raises(ValueError, match="input 'q'"):
        cpu.compute(graph, {"p": [1, 2, 3], "q": [1]})
    with pytest.raises(ValueError, match="batch at least 3 for slice"):
        cpu.compute(graph, {"p": [1, 2], "q": [1, 2]})


def test_compute_takes_tensors_of_any_size_and_alignment(backend):
    """The sizes cross each limit at which the way to a GPU changes, and then shrink again."""
    context = webnn.ML().create_context(backend=backend)
    builder = context.create_graph_builder()
    x = builder.input("x", [{"name": "n", "maxSize": 100_000}], "float32")
    graph = builder.build({"y": builder.neg(x)})
    for count in (3, 200, 9_000, 100_000, 200, 3):
        values = np.random.default_rng(count).standard_normal(count + 1, np.float32)[1:]
        np.testing.assert_array_equal(context.compute(graph, {"x": values})["y"], -values)
