"""Compiling ONNX models: sizes, functions, control flow and the interfaces."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch

import tensorweld
from onnx_checking import check, compile_on, onnx_runtime, parse, randn
from tensorweld import Error
from tensorweld.onnx import InferenceSession, NodeArg
from tensorweld.onnx import backend as onnx_backend

DENSE = parse(
    "g (float[batch, 20] x) => (float[batch, 6] y) { p = MatMul(x, w) y = Relu(p) }",
    w=randn(20, 6),
)


def dense(x):
    return np.maximum(x @ randn(20, 6), 0)


def test_a_path_bytes_and_a_proto_compile_alike(backend, tmp_path):
    path = tmp_path / "модель 模型.ONNX"
    path.write_bytes(DENSE.SerializeToString())
    for source in (path, str(path), path.read_bytes(), DENSE):
        engine = compile_on(backend, source)
        np.testing.assert_allclose(engine(randn(3, 20)), dense(randn(3, 20)), atol=1e-5)
    assert engine.inputs[0].shape == ["batch", 20]
    torch.testing.assert_close(engine(x=torch.from_numpy(randn(2, 20))), torch.from_numpy(dense(randn(2, 20))))


def test_neither_torch_nor_onnx_is_needed(tmp_path):
    onnx.save(DENSE, tmp_path / "m.onnx")
    program = """
import sys, numpy, tensorweld.onnx
x = numpy.ones((2, 20), "float32")
assert tensorweld.compile(sys.argv[1], backend="cpu")(x).shape == (2, 6)
assert tensorweld.onnx.InferenceSession(sys.argv[1], backend="cpu").run(None, {"x": x})[0].shape == (2, 6)
assert not {"torch", "onnx"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "m.onnx"], check=True)


def test_ranges_are_given_by_name():
    engine = compile_on("cpu", DENSE, dynamic_shapes={"batch": (2, 4, 8)})
    assert engine.inputs[0].ranges[0] == (2, 8)
    with pytest.raises(Error, match="batch from 2 to 8"):
        engine(randn(9, 20))
    assert compile_on("cpu", DENSE, dynamic_shapes={"batch": 5}).inputs[0].shape == [5, 20]
    assert compile_on("cpu", DENSE, randn(3, 20), dynamic_shapes=False).inputs[0].shape == [3, 20]
    assert compile_on("cpu", DENSE, randn(3, 20)).inputs[0].shape == ["batch", 20]


@pytest.mark.parametrize(
    ("example", "dynamic_shapes", "message"),
    [
        (None, {"bacth": (1, 2)}, "no open dimension 'bacth'.*batch"),
        (None, {"batch": (3, 2)}, "cannot range from 3 to 2"),
        (None, {"batch": "large"}, r"expected a size, \(min, max\)"),
        (None, False, "there are none"),
        (randn(9, 20), {"batch": (1, 8)}, "leaves out 9"),
        (randn(2, 21), None, "fixes axis 1 at 20"),
        (randn(20), None, "expected 2 axes, got 1"),
    ],
)
def test_wrong_sizes_are_refused(example, dynamic_shapes, message):
    with pytest.raises(Error, match=message):
        tensorweld.compile(DENSE, example, backend="cpu", dynamic_shapes=dynamic_shapes)


def test_shape_arithmetic_leaves_nothing_to_wait_for(backend):
    model = parse("""g (float[n, 2, h, w] x) => (float[a, b] y)
        <int64[1] zero = {0}, int64[1] two = {2}, int64[1] four = {4}, int64[1] rest = {-1}, float half = {0.5}> {
        shape = Shape(x)
        image = Slice(shape, two, four)
        real = Cast<to = 1>(image)
        halved = Mul(real, half)
        floored = Floor(halved)
        smaller = Cast<to = 7>(floored)
        outer = Slice(shape, zero, two)
        sizes = Concat<axis = 0>(outer, smaller)
        resized = Resize<mode = "linear">(x, "", "", sizes)
        batch = Gather(shape, zero)
        flat = Concat<axis = 0>(batch, rest)
        y = Reshape(resized, flat) }""")
    engine = check(model, backend, [randn(1, 2, 8, 6)], [randn(3, 2, 5, 9)])
    assert not engine.outputs[0].depends_on_data


@pytest.mark.parametrize(("mode", "exclude_outside"), [("linear", 0), ("cubic", 1)])
def test_antialiasing_follows_sizes_that_vary(mode, exclude_outside, backend):
    model = parse(f"""g (float[2, h, w, 3] x) => (float[2, 4, 5, 3] y) <int64[2] sizes = {{4, 5}}> {{
        y = Resize<mode = "{mode}", antialias = 1, exclude_outside = {exclude_outside}, axes = [1, 2]>(x, , , sizes)
    }}""")
    check(model, backend, [randn(2, 15, 7, 3)], [randn(2, 3, 10, 3)], [randn(2, 4, 1, 3)])


def test_dimensions_that_must_agree_become_one(backend):
    model = parse(
        """g (float[n, features] x, float[?, ?] bias) => (float[n, 6] y) { p = MatMul(x, w) y = Add(p, bias) }""",
        w=randn(20, 6),
    )
    engine = check(model, backend, [randn(3, 20), randn(3, 6)])
    assert [info.shape for info in engine.inputs] == [["n", 20], ["n", 6]]
    # An example shows that one of them is broadcast.
    broadcasting = compile_on(backend, model, (randn(3, 20), randn(1, 6)))
    assert [info.shape for info in broadcasting.inputs] == [["n", 20], [1, 6]]


def test_what_operators_assume_of_sizes_is_checked(backend):
    model = parse(
        """g (float[n] x) => (float[n] y) <int64[1] zero = {0}> {
        length = Shape(x) used = Slice(table, zero, length) y = Add(x, used) }""",
        table=randn(16),
    )
    engine = check(model, backend, [randn(5)], [randn(16)])
    with pytest.raises(Error, match="n from 1 to 16"):
        engine(randn(17))
    pairs = parse("g (float[n] x) => (float[?, 2] y) <int64[2] shape = {-1, 2}> { y = Reshape(x, shape) }")
    with pytest.raises(Error, match="n = 17"):
        check(pairs, backend, [randn(4)])(randn(17))


def test_unpadded_convolutions_set_the_least_length():
    split = "s{0} = Shape(h{0}) t{0} = Reshape(h{0}, s{0}) h{1} = Softmax(t{0})"
    model = parse(
        f"""g (float[b, 2, n] x) => (float[?, ?, ?] h9) {{
        c = Conv<strides = [3]>(x, w) h0 = Conv<strides = [2]>(c, w)
        {" ".join(split.format(i, i + 1) for i in range(9))} }}""",
        w=randn(2, 2, 10),
    )
    engine = check(model, "cpu", [randn(1, 2, 37)], [randn(2, 2, 90)], oracle=onnx_runtime)
    assert engine.inputs[0].ranges[2] == (37, None)


def test_padding_to_a_multiple_keeps_sizes_short():
    layer = """n{0} = Shape<start = 2>(h{0}) a{0} = Add(n{0}, one) b{0} = Div(a{0}, two) c{0} = Mul(b{0}, two)
        d{0} = Sub(c{0}, n{0}) e{0} = Max(d{0}, zero) p{0} = Concat<axis = 0>(one, e{0})
        q{0} = Pad(h{0}, p{0}, "", two) h{1} = Conv<strides = [2]>(q{0}, w)"""
    constants = {name: np.array([value]) for value, name in enumerate(["zero", "one", "two"])}
    body = " ".join(layer.format(i, i + 1) for i in range(6))
    model = parse(f"g (float[1, 1, n] h0) => (float[1, 1, ?] h6) {{ {body} }}", w=randn(1, 1, 3), **constants)
    engine = check(model, "cpu", [randn(1, 1, 64)], [randn(1, 1, 75)], oracle=onnx_runtime)
    assert engine.outputs[0].shape[2].count("n") == 1


def test_so_does_automatic_padding(backend):
    same = 'auto_pad = "SAME_UPPER", strides = [2]'
    model = parse(
        f"""g (float[1, 2, n] x) => (float[1, 2, ?] y) {{ a = Conv<{same}>(x, w)
        b = MaxPool<{same}, kernel_shape = [3]>(a) y = AveragePool<{same}, kernel_shape = [2]>(b) }}""",
        w=randn(2, 2, 5),
    )
    engine = check(model, backend, *([randn(1, 2, n)] for n in (1, 16, 19, 22)), oracle=onnx_runtime)
    assert engine.outputs[0].shape[2].count("n") == 1


def test_the_last_row_broadcasts():
    model = parse(
        """g (float[n] x) => (float[?] y) <int64[1] last = {-1}, int64[1] end = {9223372036854775807}> {
        inner = Slice(x, one, end) row = Slice(inner, last, end) y = Sub(inner, row) }""",
        one=np.array([1]),
    )
    check(model, "cpu", [randn(5)], [randn(2)])


def test_a_cache_may_be_empty(backend):
    model = parse("""g (float[past, 4] cache, float[new, 4] x, float["past + new", 1] mask) => (float[?, 4] y) {
        turned = Neg(cache) all = Concat<axis = 0>(turned, x) y = Mul(all, mask) }""")
    check(model, backend, [randn(0, 4), randn(3, 4), randn(3, 1)], [randn(3, 4), randn(1, 4), randn(4, 1)])


def test_names_of_dimensions_stay_text(backend):
    model = parse('g (float["*/ #error", "min(a, 2)"] x) => (float[?, ?] y) { y = Softmax(x) }')
    check(model, backend, [randn(3, 5)])


def test_functions_take_attributes_and_defaults(backend):
    model = parse("""g (float[n] x) => (float[n] y) { a = local.Twice<slope = 0.5>(x) y = local.Leak(a) }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Twice<slope>(x) => (y) { once = local.Leak<slope: float = @slope>(x) y = Add(once, once) }
        <domain: "local", opset_import: ["": 21]>
        Leak<slope: float = 0.25>(x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }""")
    check(model, backend, [randn(7)], oracle=onnx_runtime)


def test_nodes_may_be_out_of_order():
    model = parse("g (float[3] x) => (float[3] y) { y = Neg(b) b = Exp(a) a = Abs(x) }")
    np.testing.assert_allclose(compile_on("cpu", model)(randn(3)), -np.exp(abs(randn(3))), 1e-6)


def test_branches_use_outer_values_and_their_own_weights(backend):
    model = parse(
        """g (bool c, float[n, 20] x) => (float[?, ?] y) { shape = Shape(x) y = If(c) <
        then_branch = t () => (float[?, ?] a) { a = MatMul(x, w) },
        else_branch = e () => (float[?, ?] b) {
            ones = ConstantOfShape<value = float[1] {1}>(shape) b = Add(x, ones) }> }"""
    )
    model.graph.node[1].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(randn(20, 6), "w"))
    check(model, backend, [np.array(True), randn(2, 20)], [np.array(False), randn(3, 20)])


def test_a_loop_ends_on_data_and_its_values_may_grow(backend):
    model = parse("""g (float[1] start, float limit) => (float[?] all, float[?] sums) <bool yes = {1}> {
        all, sums = Loop("", yes, start) <
          body = b (int64 i, bool c, float[?] so_far) => (bool again, float[?] more, float sum) {
            total = ReduceSum(so_far)
            more = Concat<axis = 0>(so_far, total)
            sum = Squeeze(total)
            again = Less(sum, limit) }> }""")
    calls = [[np.ones(1, np.float32), np.array(limit, np.float32)] for limit in (0, 20)]
    check(model, backend, *calls, oracle=onnx_runtime)


def test_scan_runs_over_any_length(backend):
    model = parse("""g (float[2] start, float[2, n] x) => (float[2] last, float[2, n] all) {
        last, all = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
            scan_input_directions = [1],
            body = b (float[2] sum, float[2] row) => (float[2] next, float[2] out) {
                next = Add(sum, row) out = Neg(next) }>
            (start, x) }""")
    check(model, backend, [randn(2), randn(2, 5)], [randn(2), randn(2, 1)], oracle=onnx_runtime)


def test_lists_of_tensors_exist_only_at_compile_time(backend):
    model = parse("""g (float[n, 6] x) => (float[?, ?, ?] y) <int64 two = {2}, int64 zero = {0}> {
        parts = SplitToSequence<axis = 1>(x, two)
        first = SequenceAt(parts, zero)
        rest = SequenceErase(parts, zero)
        turned = SequenceInsert(rest, first)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(turned) }""")
    check(model, backend, [randn(3, 6)], oracle=onnx_runtime)


def test_a_session_reads_like_onnx_runtimes(backend):
    session = InferenceSession(DENSE.SerializeToString(), None, backend=backend)
    assert session.get_inputs() == [NodeArg("x", "tensor(float)", ["batch", 20])]
    assert session.get_outputs()[0].name == "y"
    assert session.get_modelmeta().graph_name == "g"
    for x in (randn(1, 20), randn(5, 20).tolist(), randn(0, 20)):
        [y] = session.run(["y"], {"x": x})
        np.testing.assert_allclose(y, dense(np.float32(x)), atol=1e-5)
    assert session.engine_for({"x": randn(1, 20)}) is session.engine_for({"x": randn(7, 20)})
    with pytest.raises(Error, match="no output"):
        session.run(["z"], {"x": randn(1, 20)})
    with pytest.raises(Error, match="expected the inputs"):
        session.run(None, {})
    assert InferenceSession(DENSE, providers=["CPUExecutionProvider"]).get_providers() == ["CPUExecutionProvider"]
    either = InferenceSession(DENSE, providers=[("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"])
    assert ("CUDAExecutionProvider" in either.get_providers()) == onnx_backend.supports_device("CUDA")


def test_only_a_session_takes_axes_from_an_input():
    model = parse("g (float[2, 3] x, int64[1] axes) => (float[?, ?] y) { y = ReduceSum(x, axes) }")
    with pytest.raises(Error, match=r"axes.*InferenceSession"):
        tensorweld.compile(model, backend="cpu")
    session = InferenceSession(model, backend="cpu")
    for axis in (0, 1, 0):
        [y] = session.run(None, {"x": randn(2, 3), "axes": np.array([axis], ">i8")})
        np.testing.assert_allclose(y, randn(2, 3).sum(axis, keepdims=True), atol=1e-6)


def test_examples_may_show_that_one_name_stands_for_two_sizes():
    model = parse("g (float[n] x, float[n] y) => (float[?] z) { z = Concat<axis = 0>(x, y) }")
    session = InferenceSession(model, backend="cpu")
    for a, b in [(2, 2), (2, 3), (4, 1)]:
        assert session.run(None, {"x": randn(a), "y": randn(b)})[0].tolist() == [*randn(a), *randn(b)]


def test_a_session_broadcasts_either_way():
    session = InferenceSession(parse("g (float[a] x, float[b] y) => (float[?] z) { z = Add(x, y) }"), backend="cpu")
    for a, b in [(3, 3), (1, 4), (2, 1)]:
        np.testing.assert_array_equal(session.run(None, {"x": randn(a), "y": randn(b)})[0], randn(a) + randn(b))
    with pytest.raises(Error, match="broadcast"):
        session.run(None, {"x": randn(2), "y": randn(3)})


def test_the_back_end_interface_runs_a_node():
    [y] = onnx_backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [randn(3)])
    np.testing.assert_array_equal(y, -randn(3))
    assert onnx_backend.run_model(DENSE, randn(2, 20))["y"].shape == (2, 6)
    assert not onnx_backend.is_compatible(parse("g (float[1] x) => (float[1] y) { y = local.Odd(x) }"))


@pytest.mark.parametrize("allowzero", [0, 1])
def test_a_shape_from_data_may_have_many_axes(allowzero):
    model = parse(
        f"""split (float[2, 3, 4, 10] x, int64[12] shape) => (float[?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?] y) {{
            y = Reshape<allowzero = {allowzero}>(x, shape)
        }}"""
    )
    engine, x = compile_on("cpu", model), randn(2, 3, 4, 10)
    for given, meant in ([6, 1, -1, 5], [6, 1, 8, 5]), ([-1, 3 if allowzero else 0, 2, 2], [20, 3, 2, 2]):
        np.testing.assert_array_equal(engine(x, np.array(given + [1] * 8)), x.reshape(meant + [1] * 8), strict=True)
