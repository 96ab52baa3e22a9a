"""The TensorRT delegate, on NVIDIA's own libraries. TensorRT-RTX builds engines without a GPU, but runs none."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import tensorweld
from bench import zoo
from checking import Function, check
from tensorweld import _tensorrt
from test_operators import FLOAT_CASES, arguments

# Each takes seconds. The variable's "all" asks for every model that speed is judged on.
ARCHITECTURES = ["mobilenetv2", "minilm_l6", "decoder"]
if os.environ.get("TENSORWELD_TEST_ARCHITECTURES") == "all":
    ARCHITECTURES = list(zoo.MODELS)
# TensorRT-RTX refuses these.
COMBINING_SCATTERS = ("index_put", "index_slices", "scatters", "embedding_bag")


@pytest.fixture
def library():
    try:
        return _tensorrt.open_library()
    except tensorweld.Error as error:
        pytest.skip(str(error))


@pytest.fixture
def rtx(library):
    if "RTX" not in library and not torch.cuda.is_available():
        pytest.skip("only TensorRT-RTX builds without a GPU")


@pytest.fixture
def tensorrt(library):
    if not torch.cuda.is_available():
        pytest.skip("TensorRT runs only on a real GPU")
    return "tensorrt"


def build_plan(model, inputs, folder, ranges=(), **keywords):
    tensorweld.compile(model, inputs, backend="cpu", **keywords).save(folder / "model.onnx")
    return _tensorrt.build_plan(folder / "model.onnx", ranges, allows_tf32=False)


@pytest.mark.parametrize("name", ARCHITECTURES)
@torch.no_grad()
def test_it_builds_our_export(name, rtx, tmp_path, monkeypatch):
    monkeypatch.setitem(zoo.MODELS, "decoder", zoo.llama_decode(64, 128, 2, 4, 2, 100))
    model, inputs = zoo.build(name, 1, "cpu", torch.float16)
    weight_bytes = sum(weight.nbytes for weight in model.parameters())
    assert build_plan(model, inputs, tmp_path).nbytes > weight_bytes / 2


def test_it_builds_for_a_range_of_shapes_that_has_an_end(rtx, tmp_path):
    def build(most):
        port = SimpleNamespace(name="input", least=[2, 8], typical=[4, 8], most=[most, 8])
        return build_plan(torch.nn.Linear(8, 8), torch.randn(4, 8), tmp_path, [port], dynamic_shapes=True)

    assert build(64).nbytes > 0
    with pytest.raises(tensorweld.Error, match="needs a largest size for each axis of 'input'"):
        build(-1)


def test_what_it_cannot_read_is_an_error_with_the_reason(rtx, tmp_path):
    with pytest.raises(tensorweld.Error, match=r"cannot read the model: .+"):
        _tensorrt.build_plan(b"no model", [], allows_tf32=False)


def open_in_new_process(prelude="", **variables):
    code = (
        f"{prelude}\nfrom tensorweld import _tensorrt\nprint(_tensorrt.open_library(), open('/proc/self/maps').read())"
    )
    return subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)


def test_the_package_imports_without_it_and_names_the_cure():
    result = open_in_new_process(f"import sys; sys.modules.update(dict.fromkeys({_tensorrt._MODULES}))")
    assert "pip install tensorrt-rtx" in result.stderr and "import tensorrt_rtx:" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the process's mappings")
def test_an_sdk_supplies_the_libraries(tmp_path):
    wheel = Path(pytest.importorskip("tensorrt_rtx_libs").__file__).parent
    assert "Correct it, or unset it" in open_in_new_process(TENSORRT_RTX_DIR=str(tmp_path)).stderr
    shutil.copytree(wheel, tmp_path / "lib")
    result = open_in_new_process(TENSORRT_RTX_DIR=str(tmp_path))
    assert f"{tmp_path}/lib/libtensorrt_rtx.so" in result.stdout and str(wheel) not in result.stdout, result.stderr
    shutil.rmtree(tmp_path / "lib")


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in FLOAT_CASES if name not in COMBINING_SCATTERS])
def test_float_operators(name, tensorrt):
    function, *specifications = FLOAT_CASES[name]
    check(function, arguments(specifications, torch.float32), tensorrt)


@pytest.mark.gpu
def test_a_range_of_shapes_state_and_the_cache(tensorrt, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWELD_CACHE_DIR", str(tmp_path))
    model = Function(lambda x, w, total: total.add_((x @ w).sum(0)) + x, w=torch.randn(8, 8), total=torch.zeros(8))
    shapes = {"args": ({0: torch.export.Dim("batch", max=16)},)}
    for _ in range(2):
        check(model, [torch.randn(4, 8)], tensorrt, others=[[torch.randn(9, 8)]], dynamic_shapes=shapes)
    assert len(list(tmp_path.glob("*/engines/*"))) == 1


@pytest.mark.gpu
def test_its_engine_is_saved_with_the_model(tensorrt, tmp_path, monkeypatch):
    model, x = torch.nn.Linear(8, 8).requires_grad_(False).cuda(), torch.randn(4, 8, device="cuda")
    tensorweld.compile(model, x, backend=tensorrt).save(tmp_path / "model.weld")
    monkeypatch.setenv("TENSORWELD_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.delattr(_tensorrt, "build")
    torch.testing.assert_close(tensorweld.load(tmp_path / "model.weld", backend=tensorrt)(x), model(x))
