"""The installed libraries, as the programs of examples/deploy use them."""

import os
import subprocess
from pathlib import Path

import pytest

import tensorweld
from programs import build_folder, write_model

pytestmark = pytest.mark.gpu

ROOT = Path(__file__).parent.parent.parent

# A stand-in for a profiler, written against NVIDIA's own header.
PROFILER = r"""
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
static int push(const char* name) { return printf("<%s>", name); }
static int pop(void) { return printf("</>"); }
int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get) {
  NvtxFunctionTable table;
  unsigned size;
  const NvtxExportTableCallbacks* callbacks = (const NvtxExportTableCallbacks*)get(NVTX_ETID_CALLBACKS);
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
  *table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
  *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
  return size >= NVTX_CBID_CORE_SIZE;
}
"""


def run(*command, status=0, **environment):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    run("cmake", "--install", build_folder(), "--prefix", folder / "prefix")
    run("cmake", "-S", ROOT / "examples" / "deploy", "-B", folder, f"-DCMAKE_PREFIX_PATH={folder / 'prefix'}")
    run("cmake", "--build", folder)
    return folder


def test_the_slim_runtime_runs_what_the_full_library_saved(cuda, examples, tmp_path):
    model, saved = write_model(tmp_path / "model.onnx"), tmp_path / "model.weld"
    assert run(examples / "compile_and_run", model, saved) == "y on cuda:0: 22 28\n"
    # With no NVRTC and no cache.
    assert run(examples / "run_engine", saved, CUDA_PATH="", TENSORWELD_CACHE_DIR=str(model)) == "y on cuda:0: 22 28\n"

    tensorweld.compile(model, backend="cpu").save(saved, architectures=["sm_75"])
    refusal = run(examples / "run_engine", saved, status=1)
    assert "sm_75 cannot be used" in refusal and "tensorweld build FILE --arch sm_" in refusal

    headers = list(Path(pytest.__file__).parent.parent.glob("nvidia/*/include/nvtx3"))
    if not headers:
        pytest.skip("no wheel has NVTX's header here, so the ranges are not checked")
    (tmp_path / "profiler.c").write_text(PROFILER)
    profiler = tmp_path / "profiler.so"
    run("cc", "-shared", "-fPIC", "-I", headers[0].parent, tmp_path / "profiler.c", "-o", profiler)
    tensorweld.compile(model, backend=cuda).save(saved)
    ranges = run(examples / "run_engine", saved, NVTX_INJECTION64_PATH=str(profiler))
    assert "<tensorweld call><" in ranges and 'dense "1", relu></></>' in ranges
