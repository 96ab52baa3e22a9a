"""Each family of CUDA kernels: its results, which kernels a model gets, and that they compile for every GPU."""

import functools

import pytest
import torch
from torch.export import Dim

import tensorweld
from checking import Function, check, copies, device_of
from kernel_cases import CASES, PostNorm, attention, convolution, gated, linear, random
from tensorweld import _testing

EVERY_CASE = pytest.mark.parametrize("name", CASES)


@pytest.mark.gpu
@EVERY_CASE
def test_results(name, cuda):
    module, inputs, _ = CASES[name]()
    check(module, inputs, cuda)


PORTABLE_CASES = [name for name in CASES if name.startswith(("mat", "conv", "att", "decode"))]


@pytest.mark.gpu
@pytest.mark.parametrize("capability", [75, 86])
@pytest.mark.parametrize("name", PORTABLE_CASES)
def test_results_of_the_portable_kernels(name, capability, cuda):
    if capability == 75 and PORTABLE_CASES.index(name) % 4 != 0 and not torch.cuda.is_available():
        pytest.skip("the emulator is slow, and most of Turing's code is that of sm_86")
    module, inputs, _ = CASES[name]()
    check(module, inputs, cuda, compiler=lambda module, example: _testing.compile_for(module, example, capability))


# By part of the description of a tiling. Persistent blocks get several tiles each, and a ragged last one.
HOPPER_CASES = {
    "128x32 tiles, 2 teams of 1, 3 rounds of 64, 11 stages": lambda: linear(20001, 136, 90),
    "64x32 tiles, 3 teams of 1, 2 rounds of 64, 12 stages, resident": lambda: linear(19000, 72, 64, torch.bfloat16),
    "128x32 tiles, 2 teams of 2 in pairs": lambda: (PostNorm(64, 30).half(), [random(27000, 64)], None),
    "256x16 tiles, 1 teams of 2 in pairs": lambda: convolution(64, 16, 3, 33, batch=33, padding=1),
    "128x16 tiles, 1 teams of 2, 3": lambda: linear(3000, 80, 300, torch.float32),
    "64x64 tiles, 2 teams of 1 in pairs": lambda: (
        Function(lambda a, b: a @ b.mT),
        [random(70, 100, 72), random(70, 120, 72)],
        None,
    ),
    "64x128 tiles, 2 teams of 1 in pairs": lambda: (
        Function(torch.matmul),
        [random(70, 100, 72), random(70, 72, 120)],
        None,
    ),
    "128x48 tiles, 3 teams of 1, 1 rounds of 32": lambda: linear(18000, 24, 96),
    "KiB, in pairs": lambda: linear(150, 3072, 768),
    "192x96 tiles, split 2x1": lambda: attention(2, 450, 700, 48, mask="padding"),
    "patches for 2x32, 128": lambda: convolution(24, 40, 3, 99, batch=5, padding=(2, 1), dilation=(2, 1)),
    "patches for 8x16, 256": lambda: convolution(16, 32, 3, 41, batch=2, padding=1, stride=2),
    "256x64 tiles, split 1x1": lambda: attention(1, 300, 200, 72),
    "128x48 tiles, 2 teams of 1 in pairs": lambda: (Function(gated), [random(9000, 72), *random(2, 64, 72) / 8], None),
    "128x144 tiles, staged": lambda: linear(200, 192, 288),
    "64x64 tiles, persistent": lambda: attention(230, 70, 70, 32, mask="padding"),
}


@pytest.mark.gpu
@pytest.mark.parametrize("tiling", HOPPER_CASES)
def test_results_of_hoppers_tilings(tiling, cuda):
    def build(module, example):
        engine = _testing.compile_for(module, example, None, tiling=tiling)
        if not any(name in engine.report().device for name in ("H100", "H200", "sm_90")):
            pytest.skip("only Hopper has these tilings")
        assert all(tiling in step.detail for step in engine.report().steps if step.kernel not in ("map", "mask_bits"))
        return engine

    module, inputs, _ = HOPPER_CASES[tiling]()
    check(module, inputs, cuda, compiler=build)


@pytest.mark.gpu
def test_tuning_keeps_the_results_and_is_remembered(cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWELD_CACHE_DIR", str(tmp_path))
    module, inputs, _ = linear(20, 64, 32)
    tuned = functools.partial(tensorweld.compile, backend=cuda, tune=True)
    check(module, inputs, cuda, compiler=tuned)
    assert len(list(tmp_path.glob("**/tunings/*"))) == 1
    for kernel in tmp_path.glob("**/kernels/*"):
        kernel.unlink()
    check(module, inputs, cuda, compiler=tuned)
    assert len(list(tmp_path.glob("**/kernels/*"))) <= 2


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name", ["matmul_normalized", "matvec_gated", "squeeze_excite", "decode", "independent_chains"]
)
def test_overlapping_kernels_changes_no_bit(name, cuda, monkeypatch):
    def results():
        torch.manual_seed(0)
        module, inputs, _ = CASES[name]()
        inputs = copies(inputs, device_of(cuda))
        engine = tensorweld.compile(module.eval().to(device_of(cuda)), tuple(inputs), backend=cuda)
        return [engine(*inputs) for _ in range(3)]

    overlapped = results()
    monkeypatch.setenv("TENSORWELD_DEBUG", "serial")
    assert all(map(torch.equal, overlapped, results()))


@pytest.mark.gpu
def test_one_engine_serves_every_size(cuda):
    rows = {0: Dim("rows", min=1, max=300)}
    check(
        PostNorm(64, 0).half(),
        [random(70, 64)],
        cuda,
        others=[[random(1, 64)], [random(300, 64)]],
        dynamic_shapes=[rows],
    )

    module, inputs, _ = convolution(64, 32, 3, 9, batch=2, padding=1)
    sides = {0: Dim("batch", min=1, max=4), 2: Dim("height", min=2, max=40), 3: Dim("width", min=2, max=40)}
    others = [convolution(64, 32, 3, side, batch=batch)[1] for side, batch in [(2, 1), (21, 3)]]
    check(module, inputs, cuda, others=others, dynamic_shapes=[sides])

    module, inputs, _ = attention(2, 20, 20, 64)
    length = {2: Dim("length", min=2, max=500)}
    others = [attention(2, n, n, 64)[1] for n in (2, 333)]
    check(module, inputs, cuda, others=others, dynamic_shapes=((length,) * 3,))


@pytest.mark.gpu
@pytest.mark.parametrize(("queries", "dtype"), [(20, torch.float16), (1, torch.float16), (20, torch.float32)])
def test_attention_is_fused_where_there_may_be_no_keys(queries, dtype, cuda):
    def operands(keys):
        return attention(2, queries, keys, 32, mask="scattered", dtype=dtype)[1]

    keys = Dim("keys", min=0, max=100)
    module = attention(2, queries, 9, 32)[0]
    engine = check(module, operands(9), cuda, dynamic_shapes=((None, *[{2: keys}] * 3),))
    assert engine.report().steps[-1].kernel.startswith("attention")
    assert not engine(*copies(operands(0), device_of(cuda))).any()


@pytest.mark.gpu
@pytest.mark.parametrize("capability", [None, 86])
def test_a_depth_and_columns_that_vary_reach_the_tensor_cores(capability, cuda):
    def build(module, example):
        shapes = (({1: Dim("length", min=2, max=2000)},) * 3,)
        engine = _testing.compile_for(module, example, capability, dynamic_shapes=shapes)
        assert "matmul_plain" not in [step.kernel for step in engine.report().steps]
        return engine

    def operands(length):
        return [random(2, length, 128) / 4 for _ in range(3)]

    module = Function(lambda q, k, v: (q @ k.mT).relu() @ v)
    check(module, operands(520), cuda, compiler=build, others=[operands(3), operands(257)])


@pytest.mark.gpu
def test_sizes_far_apart_get_their_own_tilings_and_share_the_weights(cuda):
    def build(**options):
        others = [[random(rows, 384)] for rows in (1, 64, 65, 256)] if options else []
        return check(PostNorm(384, 0).half(), [random(100, 384)], cuda, others=others, **options)

    engine = build(dynamic_shapes=[{0: Dim("rows", min=1, max=256)}])
    assert len(engine.report().steps) == 2
    assert engine.report().weight_bytes == build().report().weight_bytes


@pytest.mark.gpu
def test_a_position_outside_the_cache_is_an_error_and_writes_nothing(cuda):
    module, inputs, _ = CASES["decode"]()
    module, inputs = module.to(device_of(cuda)), copies(inputs, device_of(cuda))
    engine = tensorweld.compile(module, tuple(inputs), backend=cuda)
    before = module.keys.clone()

    def call():
        engine(*inputs[:3], inputs[3] + 1000)
        engine.synchronize()

    with pytest.raises(tensorweld.Error, match="out of range"):
        call()
    assert torch.equal(module.keys, before)


@pytest.mark.gpu
@pytest.mark.parametrize("filler", [-torch.inf, 0.0], ids=["masked", "overfilled"])
@pytest.mark.parametrize("candidates", [0, 300, 700])
def test_a_shortlist_keeps_ties_in_order(filler, candidates, cuda):
    x = torch.rand(2, 9000).half().masked_fill(torch.rand(2, 9000) > candidates / 9000, filler)
    engine = tensorweld.compile(Function(lambda x: x.topk(520).indices), (x,), backend=cuda)
    assert "shortlist" in [step.kernel for step in engine.report().steps]
    assert torch.equal(engine(x), x.sort(stable=True, descending=True).indices[:, :520])


@pytest.mark.gpu
def test_an_infinity_stays_in_its_group(cuda):
    module, [x], _ = CASES["convolution_small_groups"]()
    x[0, 5, 4, 4] = torch.inf
    # cuDNN lets it out of its group, so the reference runs on the CPU.
    assert torch.equal(tensorweld.compile(module[0], (x,), backend=cuda)(x).isfinite(), module[0](x).isfinite())


@pytest.mark.gpu
def test_approximate_activations_keep_special_values(cuda):
    x = torch.tensor([torch.nan, torch.inf, 60000, -60000, 0, -0.001, 9, -9], dtype=torch.float16)
    check(Function(lambda x: (x.sigmoid(), x.tanh(), x.exp(), torch.nn.functional.silu(x))), [x], cuda)
    check(torch.nn.GELU(), [x[x != torch.inf]], cuda)


@EVERY_CASE
def test_fusion(name):
    module, inputs, kernels = CASES[name]()
    steps = [step.kernel for step in _testing.lower(module.eval(), tuple(inputs), 90).steps]
    assert steps == kernels or (kernels is None and len(steps) <= 5)


@pytest.mark.parametrize("capability", [75, 80, 86, 89, 90, 100, 120])
@pytest.mark.parametrize(
    "name",
    [
        "matmul_normalized",
        "matmul_bfloat16",
        "convolution_deep",
        "attention_added_mask",
        "decode",
        "squeeze_excite",
        "scatter_add",
        "scan_long_masks",
        "sort_long_row_int8",
        "topk_from_a_shortlist",
    ],
)
def test_kernels_compile_to_cubins(name, capability):
    module, inputs, _ = CASES[name]()
    program = _testing.lower(module.eval(), tuple(inputs), capability, binaries=True)
    assert all(kernel.binary.startswith(b"\x7fELF") for kernel in program.kernels)
