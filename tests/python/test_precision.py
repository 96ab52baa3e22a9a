"""`precision=`: its error, what it keeps wide, and the kernels that it reaches."""

import copy

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx.helper import make_node
from torch.export import Dim

import tensorweld
import tensorweld.torch
from checking import Function, check, device_of, mystery, relative_error
from onnx_checking import compile_on, on_cpu, parse, randn
from tensorweld import _testing

# About three times what rounding the operands of a few layers costs.
ERRORS = {"tf32": 2e-3, "fp16": 3e-3, "bf16": 2e-2, "fp8": 0.1, "int8": 0.03, "w8": 0.01, "w4": 0.15}


class Encoder(torch.nn.Module):
    """A layer like BERT's, with a mask of the lowest float."""

    def __init__(self, width=64):
        super().__init__()
        self.first, self.second, self.third = (torch.nn.LayerNorm(width) for _ in range(3))
        self.q, self.k, self.v, self.mix = (torch.nn.Linear(width, width) for _ in range(4))
        self.up, self.down = torch.nn.Linear(width, 2 * width), torch.nn.Linear(2 * width, width)

    def forward(self, x, visible):
        x = self.first(x)
        q, k, v = (layer(x).unflatten(-1, (2, -1)).transpose(1, 2) for layer in (self.q, self.k, self.v))
        mask = (1 - visible[:, None, None].to(x.dtype)) * torch.finfo(x.dtype).min
        heads = (q @ k.mT * 0.25 + mask).softmax(-1) @ v
        x = self.second(x + self.mix(heads.transpose(1, 2).flatten(2)))
        return self.third(x + self.down(F.gelu(self.up(x))))


def tokens(batch=2, dtype=torch.float32):
    return torch.randn(batch, 12, 64, dtype=dtype), (torch.arange(12) < torch.randint(1, 12, (batch, 1))).long()


@torch.no_grad()
def error_of(engine, module, *inputs):
    expected = module(*inputs)
    actual = engine(*(x.to(device_of(engine.backend)) for x in inputs)).cpu()
    assert engine.report().fallback_ops == []
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.isfinite().all()
    return relative_error(actual, expected)


def kernels_of(module, inputs, precision=None, capability=90):
    return [step.kernel for step in _testing.lower(module, inputs, capability, precision=precision).steps]


@pytest.mark.parametrize("precision", ERRORS)
def test_the_error_is_small_and_is_the_one_reported(precision, backend):
    module, example = Encoder().eval(), tokens()
    engine = tensorweld.compile(module, example, backend=backend, precision=precision)
    assert error_of(engine, module, *tokens()) < ERRORS[precision]
    report = engine.report()
    assert report.precision_error == pytest.approx(error_of(engine, module, *example), abs=1e-5)
    assert precision == "tf32" or report.precision_error > ERRORS[precision] / 100
    assert f"Precision: {precision}, with a relative error of" in str(report)


def test_fp16_reaches_the_kernels_of_a_float16_model():
    module, (x, visible) = Encoder().eval(), tokens()
    assert kernels_of(module, (x, visible), "fp16") == kernels_of(copy.deepcopy(module).half(), (x.half(), visible))


def test_fp8_converts_in_the_kernels_that_are_there():
    # The first normalisation has no matmul before it to measure its rows.
    kernels = kernels_of(Encoder(256).half().eval(), (torch.empty(32, 128, 256).half(), torch.ones(32, 128)), "fp8")
    families = [kernel.partition("_")[0] for kernel in kernels]
    assert families[-7:] == ["matmul", "attention", "matmul", "map", "matmul", "matmul", "reduce"]


def test_fp16_keeps_sums_of_squares_and_angles_wide(backend):
    def model(x, positions, weight):
        y = x @ weight
        return y / y.square().sum(-1, keepdim=True).sqrt() * (positions * 0.37).sin()

    module, positions = Function(model, weight=torch.randn(32, 32)), torch.arange(30000, 30032)
    engine = tensorweld.compile(module, (torch.randn(4, 32), positions), backend=backend, precision="fp16")
    assert error_of(engine, module, 300 * torch.randn(4, 32), positions) < ERRORS["fp16"]


def test_fp16_keeps_wide_what_overflows_on_the_example(backend):
    module = Function(
        lambda x, weight: F.layer_norm((x @ weight * 100).relu() @ weight, [32]) @ weight, weight=torch.randn(32, 32)
    )
    engine = tensorweld.compile(module, 100 * torch.randn(4, 32), backend=backend, precision="fp16")
    assert 1e-5 < error_of(engine, module, 100 * torch.randn(4, 32)) < ERRORS["fp16"]


@pytest.mark.parametrize("precision", ["fp8", "int8"])
@pytest.mark.parametrize("factor", [1e-2, 1e2])
def test_inputs_unlike_the_example_do_not_saturate(precision, factor):
    module = torch.nn.Sequential(
        torch.nn.Linear(64, 64, bias=False), torch.nn.ReLU(), torch.nn.Linear(64, 64, bias=False)
    )
    engine = tensorweld.compile(module, torch.randn(16, 64), backend="cpu", precision=precision)
    assert error_of(engine, module, factor * torch.randn(16, 64)) < ERRORS[precision]


def test_fp8_has_room_for_the_largest_value_after_a_normalisation():
    module = torch.nn.Sequential(
        torch.nn.LayerNorm(256), torch.nn.Linear(256, 64), torch.nn.GELU(), torch.nn.Linear(64, 64)
    )
    engine = tensorweld.compile(module, torch.randn(16, 256), backend="cpu", precision="fp8")
    for worst in (torch.eye(16, 256), module[1].weight[:16].detach()):
        assert error_of(engine, module, 1000 * worst) < ERRORS["fp8"]
    # Scales that are known at load need no pass over the rows.
    assert kernels_of(module, torch.randn(16, 256), "fp8").count("reduce") == 1


@pytest.mark.parametrize("precision", ["fp8", "int8"])
def test_calibration_takes_convolutions_and_evens_out_channels(precision, backend):
    module = torch.nn.Sequential(
        torch.nn.Conv2d(16, 64, 3, padding=1), torch.nn.BatchNorm2d(64), torch.nn.ReLU()
    ).eval()
    spread = torch.logspace(-1, 1, 16)[:, None, None]
    module[0].weight.data /= spread
    images = [torch.randn(1, 16, 6, 6) * spread for _ in range(12)]
    engine = tensorweld.compile(module, images[0], backend=backend, precision=precision, calibration=iter(images[1:]))
    assert ERRORS["fp16"] < error_of(engine, module, images[0]) < ERRORS[precision]


def test_sizes_vary_and_measuring_leaves_state_alone(backend):
    def model(x, weight, total):
        total.add_(1)
        return x @ weight * total

    module = Function(model, weight=torch.randn(64, 32), total=torch.zeros(1)).to(device_of(backend))
    x = torch.randn(5, 64, device=device_of(backend))
    engine = tensorweld.compile(module, x[:1], backend=backend, precision="w8", dynamic_shapes=(({0: Dim("rows")},),))
    assert engine.report().precision_error > 0
    assert module.total == 0
    assert relative_error(engine(x), x @ module.weight) < ERRORS["w8"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"precision": "fp4"}, "expected the precision 'tf32', .* got 'fp4'"),
        ({"precision": torch.float16}, "expected the precision .* got 'torch.float16'"),
        ({"calibration": [torch.ones(2, 8)]}, "only with precision='int8' or 'fp8'"),
        ({"precision": "int8", "calibration": torch.ones(2, 8)}, "a list with the inputs of each call"),
        ({"precision": "int8", "calibration": []}, "at least one call"),
        ({"precision": "int8", "calibration": [torch.ones(2, 9)]}, "expected .*8.*9"),
    ],
)
def test_bad_options_are_errors(keywords, message):
    with pytest.raises(tensorweld.Error, match=message):
        tensorweld.compile(torch.nn.Linear(8, 8), torch.ones(2, 8), backend="cpu", **keywords)


def test_compiled_parts_are_lowered_where_an_operator_is_left_to_pytorch():
    module, x = Function(lambda x, weight: mystery(x @ weight), weight=torch.randn(64, 32)), torch.randn(2, 64)
    with pytest.warns(UserWarning, match="leaves these operators"):
        engine = tensorweld.compile(module, x, precision="w4")
    assert ERRORS["w8"] < relative_error(engine(x), module(x)) < ERRORS["w4"]
    assert (engine.report().precision, engine.report().precision_error) == ("w4", None)


@pytest.mark.gpu
def test_a_precision_that_the_gpu_lacks_is_an_error(cuda):
    with pytest.raises(tensorweld.Error, match=r"precision='fp8' needs a GPU of capability 8\.9 or later, .* 7\.5"):
        _testing.compile_for(torch.nn.Linear(8, 8), torch.ones(2, 8), 75, precision="fp8")


class Quantized(torch.nn.Module):
    """A layer that arrives quantised."""

    def __init__(self, depth, columns, bits, group):
        super().__init__()
        self.bits, groups = bits, (columns, depth // group, 1)
        self.register_buffer("levels", torch.randint(256, (columns, depth // group, group), dtype=torch.uint8))
        self.register_buffer("zero_point", (torch.rand(groups) * 0.4 + 0.3).mul(2**bits).round())
        self.register_buffer("scale", (torch.rand(groups) + 0.5) * depth**-0.5 / 2**bits)

    def forward(self, x):
        levels = self.levels & 15 if self.bits == 4 else self.levels
        return F.linear(x, ((levels.to(x.dtype) - self.zero_point) * self.scale).flatten(1))


class Gated(torch.nn.Module):
    def __init__(self, norm, *layout):
        super().__init__()
        self.norm, self.gate, self.up = norm, Quantized(*layout), Quantized(*layout)
        torch.nn.init.uniform_(norm.weight, 0.1, 3)

    def forward(self, x):
        x = self.norm(x)
        return F.silu(self.gate(x)) * self.up(x)


# A module, its dtype, and its input's rows, depth and magnitude.
MATVECS = {
    "4_bits": lambda: (Quantized(512, 48, 4, 32), torch.float16, 1, 512, 1),
    "8_bits_ragged": lambda: (Quantized(100, 37, 8, 100), torch.float16, 3, 100, 1),
    "in_turns": lambda: (Quantized(9024, 16, 8, 64), torch.float16, 2, 9024, 1),
    "8_rows_bfloat16": lambda: (Quantized(384, 40, 4, 128), torch.bfloat16, 8, 384, 1e20),
    "float32": lambda: (Quantized(160, 32, 4, 32), torch.float32, 3, 160, 1e-12),
    "gated": lambda: (Gated(torch.nn.RMSNorm(256, 1e-6), 256, 24, 4, 32), torch.float16, 1, 256, 10000),
    "gated_centred": lambda: (Gated(torch.nn.LayerNorm(192), 192, 24, 8, 64), torch.float16, 5, 192, 1),
}


def matvec(name):
    module, dtype, rows, depth, magnitude = MATVECS[name]()
    return module.to(dtype), ((torch.randn(rows, depth) + 0.5) * magnitude).to(dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("name", MATVECS)
def test_quantized_matvec(name, cuda):
    module, x = matvec(name)
    assert [step.kernel for step in check(module, [x], cuda).report().steps] == ["matvec_quantized"]


@pytest.mark.gpu
def test_quantized_matvec_serves_any_number_of_rows(cuda):
    module, x = matvec("gated_centred")
    others = [[x[:1]], [torch.cat([x, -x, x.flip(1)])]]
    engine = check(module, [x[:2]], cuda, others=others, dynamic_shapes=[{0: Dim("rows", max=20)}])
    assert {step.kernel for step in engine.report().steps} == {"matvec_quantized"}


@pytest.mark.parametrize("capability", [75, 86, 90, 120])
def test_quantized_kernels_compile_to_cubins(capability):
    programs = [_testing.lower(*matvec("gated"), capability, binaries=True)]
    if capability == 120:
        programs.append(
            _testing.lower(torch.nn.Linear(64, 64), torch.ones(16, 64), 120, binaries=True, precision="fp8")
        )
    assert all(kernel.binary.startswith(b"\x7fELF") for program in programs for kernel in program.kernels)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize(("precision", "share"), [("w8", 0.55), ("w4", 0.35)])
def test_weights_stay_narrow_in_memory(precision, share, rows, cuda):
    module, x = torch.nn.Linear(256, 128, bias=False).half(), torch.randn(rows, 256).half()
    engine = tensorweld.compile(module, x, backend=cuda, precision=precision)
    assert engine.report().weight_bytes < share * module.weight.nbytes
    assert (
        error_of(engine, tensorweld.compile(module, x, backend="cpu", precision=precision), x) < ERRORS[precision] / 5
    )


def test_a_decoder_needs_no_more_kernels_with_narrow_weights():
    def model(x, gain, first, second, third):
        y = F.rms_norm(x, [64], gain)
        return x + (F.silu(y @ first) * (y @ second)) @ third

    weights = {name: torch.randn(64, 64) for name in ("first", "second", "third")}
    module = Function(model, gain=torch.rand(64), **weights).half()
    assert kernels_of(module, torch.randn(1, 64).half(), "w4") == ["matvec_quantized"] * 2


def onnx_model(nodes, shape, **weights):
    x, y = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, s) for name, s in [("x", shape), ("y", None)]
    )
    tensors = [onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()]
    opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    return onnx.helper.make_model(onnx.helper.make_graph(nodes, "model", [x], [y], tensors), opset_imports=opsets)


def kernels_where_cuda_agrees(model, x):
    on_cpu, on_gpu = (tensorweld.compile(model, backend=backend) for backend in ("cpu", "cuda"))
    assert relative_error(on_gpu(x), on_cpu(x)) < 1e-5
    return on_gpu.report()


def test_a_saved_engine_keeps_its_precision_and_its_scales(backend, tmp_path):
    module, (x, *others) = torch.nn.Linear(64, 64), torch.randn(4, 16, 64)
    engine = tensorweld.compile(module, x, backend=backend, precision="int8", calibration=others)
    engine.save(tmp_path / "model.weld")
    loaded = tensorweld.load(tmp_path / "model.weld", backend=backend)
    assert torch.equal(loaded(x), engine(x))
    assert loaded.report().precision_error == engine.report().precision_error > 0


@pytest.mark.parametrize("precision", ["fp16", "fp8", "w4"])
def test_products_around_a_branch_are_lowered(precision):
    module = Function(
        lambda x, weight: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x @ weight,)) @ weight,
        weight=torch.randn(64, 64) / 8,
    )
    engine = tensorweld.compile(module, torch.randn(16, 64), backend="cpu", precision=precision)
    assert ERRORS[precision] / 100 < engine.report().precision_error < ERRORS[precision]


@pytest.mark.parametrize("precision", ["fp16", "bf16", "fp8", "int8", "w8", "w4"])
def test_products_in_a_branch_in_a_loop_are_lowered(precision, backend):
    model = parse(
        """g (float[16, 64] x, int64 n, bool c) => (float[16, 64] y) {
            turned = Transpose(w)
            y = Loop(n, , x) <body = b (int64 i, bool d, float[16, 64] v) => (bool e, float[16, 64] u) {
                e = Identity(d)
                u = If(c) <then_branch = t () => (float[16, 64] p) { p = MatMul(v, turned) },
                           else_branch = f () => (float[16, 64] q) { h = MatMul(v, w) q = Add(h, x) }> }> }""",
        w=randn(64, 64) / 8,
    )
    engine, expect = compile_on(backend, model, precision=precision), on_cpu(model)
    for side in (True, False):
        feed = {"x": randn(16, 64), "n": np.array(2), "c": np.array(side)}
        error = relative_error(torch.from_numpy(engine(**feed)), torch.from_numpy(expect(feed)[0]))
        assert ERRORS[precision] / 100 < error < ERRORS[precision]


@pytest.mark.parametrize("precision", ["fp16", "w4"])
@pytest.mark.parametrize(("kept", "exact"), [("first", [True, False]), ("choice", [True, True])])
def test_a_layer_in_a_branch_can_be_kept_and_so_can_the_branch(precision, kept, exact):
    x, w = randn(16, 64), randn(64, 64) / 8
    model = parse(
        """g (float[16, 64] x, bool c) => (float[16, 64] y) {
            [choice] y = If(c) <then_branch = t () => (float[16, 64] p) { [first] p = MatMul(x, w) },
                                else_branch = f () => (float[16, 64] q) { [second] q = MatMul(x, w) }> }""",
        w=w,
    )
    engine = compile_on("cpu", model, precision=precision, keep_float32=[kept])
    assert [np.allclose(engine(x, np.array(side)), x @ w, atol=1e-5) for side in (True, False)] == exact


def test_a_huge_constant_stays_in_float32_into_a_loop_round_it_and_out_of_it():
    model = parse(
        """g (float[16, 64] x, int64 n) => (float[16, 64] y) <float lowest = {-3e38}> {
            positive = Abs(x)
            share = Sigmoid(positive)
            mask = Mul(share, lowest)
            carried, late = Loop(n, , x, x) <body = b (int64 i, bool d, float[16, 64] a, float[16, 64] v)
                                                   => (bool e, float[16, 64] next, float[16, 64] u) {
                e = Identity(d) next = Identity(mask) h = MatMul(x, w) u = Add(h, a) }>
            product = MatMul(x, w)
            y = Add(product, late) }""",
        w=randn(64, 64) / 8,
    )
    feed = {"x": randn(16, 64), "n": np.array(2)}
    np.testing.assert_allclose(compile_on("cpu", model, precision="fp16")(**feed), on_cpu(model)(feed)[0], rtol=1e-6)


@pytest.mark.gpu
def test_tf32_follows_the_switches_of_pytorch(cuda, monkeypatch):
    module, x = torch.nn.Conv2d(64, 64, 3).to(device_of(cuda)), torch.randn(1, 64, 14, 14, device=device_of(cuda))
    expected = module(x)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    assert 1e-5 < relative_error(tensorweld.compile(module, x, backend=cuda)(x), expected) < ERRORS["tf32"]
    exact = tensorweld.torch.compile(module, inputs=[x], device=cuda, disable_tf32=True)
    assert relative_error(exact(x).to(x.device), expected) < 1e-5


def test_an_onnx_model_is_calibrated_and_measured():
    model = onnx_model([make_node("MatMul", ["x", "w"], ["y"])], [16, 64], w=torch.randn(64, 64))
    x, *others = torch.randn(9, 16, 64).numpy()
    engine = tensorweld.compile(model, x, backend="cpu", precision="int8", calibration=[{"x": x} for x in others])
    assert ERRORS["fp16"] < engine.report().precision_error < ERRORS["int8"]


@pytest.mark.gpu
def test_matmul_n_bits_reads_its_4_bits(cuda):
    node = make_node(
        "MatMulNBits", ["x", "w", "scales", "zeros"], ["y"], domain="com.microsoft", K=256, N=48, bits=4, block_size=64
    )
    levels, zeros = (torch.randint(256, shape, dtype=torch.uint8) for shape in [(48, 4, 32), (96,)])
    model = onnx_model([node], [1, 256], w=levels, scales=torch.rand(48 * 4), zeros=zeros)
    [step] = kernels_where_cuda_agrees(model, torch.randn(1, 256)).steps
    assert "4 bits" in step.detail


@pytest.mark.gpu
@pytest.mark.parametrize("operator", ["MatMul", "Conv"])
def test_quantize_and_dequantize_pairs_multiply_integers(operator, cuda):
    is_conv = operator == "Conv"
    shape, weight_shape = ([2, 16, 5, 5], (80, 16, 3, 3)) if is_conv else ([20, 64], (64, 80))
    nodes = [
        make_node("QuantizeLinear", ["x", "scale", "zero"], ["levels"]),
        make_node("DequantizeLinear", ["levels", "scale", "zero"], ["a"]),
        make_node("DequantizeLinear", ["w", "scales", "zeros"], ["b"], axis=0 if is_conv else 1),
        make_node(operator, ["a", "b"], ["y"], **({"pads": [1] * 4} if is_conv else {})),
    ]
    levels = torch.randint(-128, 128, weight_shape, dtype=torch.int8)
    zeros = torch.randint(1 if is_conv else 9, (80,), dtype=torch.int8)
    weights = {"w": levels, "scales": torch.rand(80), "zeros": zeros, "scale": np.float32(1 / 32), "zero": np.uint8(77)}
    report = kernels_where_cuda_agrees(onnx_model(nodes, shape, **weights), torch.randn(shape))
    assert report.weight_bytes < 3 * levels.numel()
