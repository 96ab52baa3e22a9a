"""What engines hold on the GPU, and the report's counts of captures, copies and synchronisations."""

import contextlib
import copy
import gc
import os
import subprocess
import sys

import pytest
import torch
from torch import nn

import tensorweld
from architectures import UNET, VAE
from checking import Function, assert_close, device_of
from tensorweld._core import allocated_gpu_bytes
from tensorweld._testing import compile_for, lower

pytestmark = pytest.mark.gpu
needs_a_real_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")


@pytest.fixture
def held(cuda):
    """Gives the bytes that this test's engines hold."""
    gc.collect()
    before = allocated_gpu_bytes()
    # On a stream of its own, it shares no arena with the models that other tests keep.
    stream = torch.cuda.stream(torch.cuda.Stream()) if torch.cuda.is_available() else contextlib.nullcontext()
    with torch.no_grad(), stream:
        yield lambda: allocated_gpu_bytes() - before


def layers(width, count=2):
    return nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.ReLU()) for _ in range(count))).eval()


def running_total(width):
    """Its arena holds `width` floats for each value of its input."""
    return Function(lambda x, row: (x[:, None] * row).cumsum(1)[:, -1], row=torch.ones(width))


def test_an_engine_gives_its_memory_back_and_regains_it(held, tmp_path):
    model, x = layers(64).to(device_of("cuda")), torch.randn(9, 64, device=device_of("cuda"))
    compiled = tensorweld.compile(model, x, backend="cuda")
    compiled.save(tmp_path / "model.weld")
    for engine in (compiled, tensorweld.load(tmp_path / "model.weld")):
        expected = engine(x)
        report, before = engine.report(), held()
        engine.release()
        assert before - held() == report.weight_bytes + report.arena_bytes > 0
        with pytest.raises(tensorweld.Error, match="restore it first"):
            engine(x)
        engine.restore()
        assert torch.equal(engine(x), expected) and held() == before
    with pytest.raises(tensorweld.Error, match="no copy of its weights"):
        tensorweld.compile(model, x, backend="cuda", saveable=False).release()


def test_an_arena_follows_the_shapes_in_use(held):
    model, (small, large) = running_total(4096), (torch.ones(n, device=device_of("cuda")) for n in (2, 1100))
    engine = tensorweld.compile(model.to(small.device), small, backend="cuda", dynamic_shapes=True)
    engine(small)
    assert engine(large)[-1] == 4096 and held() > 1100 * 4096 * 4
    for _ in range(70):
        assert engine(small)[-1] == 4096
    report = engine.report()
    assert held() < 1 << 20 and report.captures["the arena had no graph for the sizes"] == 3
    assert [report.synchronizations[f"the arena {what}"] for what in ("grew", "shrank")] == [1, 1]
    assert "1 because the arena shrank" in str(report)


def test_the_parts_of_a_program_share_one_arena(held):
    x = torch.ones(64, device=device_of("cuda"))
    models = [tensorweld.accelerate(running_total(n).eval().to(x.device), backend="cuda") for n in (1024, 2048)]
    for _ in range(2):
        assert [model(x)[-1] for model in models] == [1024, 2048]
    assert 64 * 2048 * 4 <= held() < 64 * (1024 + 2048) * 4
    models.pop().double()
    assert models[0](x)[-1] == 1024 and held() < 64 * 2048 * 4


def test_the_report_counts_copies_and_waits_by_cause(cuda):
    x = torch.arange(12.0, device=device_of(cuda)).view(3, 4)
    engine = tensorweld.compile(Function(lambda x: x[x > 5] * 2), x, backend=cuda)
    for given in (x, x.T.contiguous().T, x):
        assert engine(given).tolist() == [12, 14, 16, 18, 20, 22]
    report = engine.report()
    assert report.copies[f"'{engine.input_names[0]}' was not dense and aligned in the engine's layout"] == 1
    assert [n for cause, n in report.synchronizations.items() if "depends on data" in cause] == [3]


class Projections(nn.Module):
    """Merged, gated and plain products, after normalisations with and without a mean."""

    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList([nn.RMSNorm(64), nn.LayerNorm(64), nn.RMSNorm(136)])
        self.q, self.k, self.v, self.gate, self.up = (nn.Linear(64, n) for n in (64, 24, 40, 136, 136))
        self.last = nn.Linear(136, 40)
        for norm in self.norms:
            nn.init.uniform_(norm.weight, 0.5, 2)

    def forward(self, x):
        x = self.norms[0](x)
        x = self.norms[1](self.q(x) * torch.cat([self.k(x), self.v(x)], -1).flip(-1) + 20)
        return self.last(self.norms[2](self.gate(x).relu() * self.up(x)))


@pytest.mark.parametrize(("rows", "dtype"), [(1, torch.float16), (2, torch.bfloat16)])
def test_few_rows_read_merged_and_scaled_weights_in_place(held, rows, dtype):
    plain, x = Projections().eval().to(device_of("cuda"), dtype), torch.randn(rows, 64).to(device_of("cuda"), dtype)
    model = tensorweld.accelerate(copy.deepcopy(plain), backend="cuda", dynamic_shapes=False)
    assert_close(model(x), plain(x), copy.deepcopy(plain).float()(x.float()))
    report = tensorweld.report(model)
    assert ["in place" in step.detail for step in report.steps if step.kernel == "matvec"] == [True] * 3
    assert not x.is_cuda or report.weight_bytes < plain.q.weight.nbytes
    program = lower(plain, x, 75 if rows == 1 else 90, binaries=True, spares_copies=True)
    assert all(kernel.binary for kernel in program.kernels)


def test_a_gate_is_fused_without_a_copy_of_its_weights(held, monkeypatch):
    monkeypatch.setattr("tensorweld._pytorch.memory.can_read_in_place", lambda *_: True)  # For the emulator.
    gate = Function(lambda y: y.chunk(2, -1)[0] * nn.functional.gelu(y.chunk(2, -1)[1]))
    plain = nn.Sequential(nn.Linear(64, 256), gate).eval().half().to(device_of("cuda"))
    model = tensorweld.accelerate(copy.deepcopy(plain), backend="cuda", dynamic_shapes=False, copy_weights=False)
    x = torch.randn(2, 40, 64, device=device_of("cuda")).half()
    assert_close(model(x), plain(x), copy.deepcopy(plain).float()(x.float()))
    report = tensorweld.report(model)
    assert [step.kernel for step in report.steps] == ["matmul"] and report.weight_bytes < plain[0].weight.nbytes / 8


def test_compile_reads_weights_in_place_where_a_copy_would_not_fit(held, monkeypatch):
    monkeypatch.setattr("tensorweld._pytorch.memory.can_read_in_place", lambda *_: True)
    monkeypatch.setattr("tensorweld._pytorch.memory.has_room_for_copies", lambda *_: False)
    model, x = layers(64).to(device_of("cuda")), torch.randn(9, 64, device=device_of("cuda"))
    with pytest.warns(UserWarning, match="no room for a copy"):
        engine = tensorweld.compile(model, x, backend="cuda")
    torch.testing.assert_close(engine(x), model(x))
    assert engine.report().weight_bytes < model[0][0].weight.nbytes and engine.verify(x)


@needs_a_real_gpu
@pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="it fills the GPU, which other workers use")
@pytest.mark.filterwarnings("ignore:the GPU has no room")
def test_a_model_that_fills_70_percent_of_the_free_memory_runs(held):
    with torch.device("cuda"):
        model, x = layers(4096, 42).half(), torch.randn(16, 4096).half()
    expected = model(x)
    torch.cuda.empty_cache()
    weight_bytes = sum(weight.nbytes for weight in model.parameters())
    filler = torch.empty(torch.cuda.mem_get_info()[0] - weight_bytes * 3 // 7, dtype=torch.uint8, device="cuda")
    try:
        torch.testing.assert_close(tensorweld.compile(model, x, backend="cuda")(x), expected, atol=1e-3, rtol=1e-2)
        torch.testing.assert_close(tensorweld.accelerate(model, backend="cuda")(x), expected, atol=1e-3, rtol=1e-2)
    finally:
        del filler
        torch.cuda.empty_cache()


@needs_a_real_gpu
def test_pytorch_s_call_before_a_build_leaves_no_workspace_behind():
    """In a process of its own, since other tests leave memory on other streams."""
    program = """
import torch, tensorweld
model, x = torch.nn.Linear(64, 64).eval().half().cuda(), torch.randn(8, 64).half().cuda()
with torch.no_grad():
    y = tensorweld.accelerate(model)(x)
    assert torch.cuda.memory_allocated() < 1 << 20, torch.cuda.memory_allocated()
    torch.testing.assert_close(y, torch.nn.Linear.forward(model, x), atol=2e-3, rtol=0)
"""
    subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}, check=True
    )


@pytest.mark.parametrize("capability", [75, 86])
def test_weights_stored_in_fp8_run_on_cards_without_it(cuda, capability):
    weight, x = torch.randn(64, 64).to(torch.float8_e4m3fn), torch.randn(24, 64).half()
    model = Function(lambda x, weight: x @ weight.to(x.dtype).T, weight=weight)
    assert_close(compile_for(model, x, capability)(x), model(x), x.float() @ weight.float().T)


def test_diffusers_layerwise_casting_keeps_the_weights_in_fp8(held, monkeypatch):
    hooks = pytest.importorskip("diffusers.hooks")
    monkeypatch.setattr("tensorweld._pytorch.memory.can_read_in_place", lambda *_: True)  # For the emulator.
    model, x = layers(64).half().to(device_of("cuda")), torch.randn(24, 64, device=device_of("cuda")).half()
    hooks.apply_layerwise_casting(model, torch.float8_e4m3fn, torch.float16)
    expected = model(x)
    tensorweld.accelerate(model, backend="cuda")
    for _ in range(2):
        torch.testing.assert_close(model(x), expected, atol=2e-3, rtol=0)
    report = tensorweld.report(model)
    assert (len(report.builds), report.refits, report.eager_calls) == (1, 0, {})
    assert model[0][0].weight.dtype == torch.float8_e4m3fn and report.weight_bytes < 64 * 64


@needs_a_real_gpu
def test_diffusers_offloading_frees_the_engines_too(held):
    diffusers, _ = pytest.importorskip("diffusers"), pytest.importorskip("accelerate")
    plain = diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(**VAE).eval(),
        unet=diffusers.UNet2DConditionModel(**UNET).eval(),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        requires_safety_checker=False,
        **dict.fromkeys(["text_encoder", "tokenizer", "safety_checker", "feature_extractor"]),
    )
    ours = tensorweld.accelerate(copy.deepcopy(plain), backend="cuda", dynamic_shapes=False)
    ours.enable_model_cpu_offload()
    options = {name: torch.randn(1, 5, 16, device="cuda") for name in ("prompt_embeds", "negative_prompt_embeds")}
    options |= {"height": 16, "width": 16, "num_inference_steps": 2, "output_type": "pt"}
    expected = plain.to("cuda")(**options, generator=torch.Generator().manual_seed(0)).images
    for _ in range(2):
        images = ours(**options, generator=torch.Generator().manual_seed(0)).images
        torch.testing.assert_close(images, expected, atol=1e-4, rtol=1e-4)
        assert held() < 4096
    report = tensorweld.report(ours)
    assert len(report.builds) == 2 and not report.eager_calls
