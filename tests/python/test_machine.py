"""What a user meets in a new process: the cache, the warning about an idle GPU, `doctor` and `cache`."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tensorweld
from checking import check
from tensorweld import _core

# Twice, so that a warning could repeat. It needs no torch, which takes seconds to import.
PROGRAM = """
import numpy as np
from tensorweld import webnn
for _ in range(2):
    context = webnn.ML().create_context()
    b = context.create_graph_builder()
    graph = b.build({"y": b.relu(b.input("x", [2], "float32"))})
    print(context.accelerated, context.compute(graph, {"x": np.array([-1, 2])})["y"].tolist())
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWELD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def python(*arguments, **variables):
    return subprocess.run([sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True)


def command(*arguments, **variables):
    result = python("-m", "tensorweld", *arguments, "--json", **variables)
    return result.returncode, json.loads(result.stdout)


def checks(diagnosis):
    return {check["subject"]: (check["verdict"], check["detail"]) for check in diagnosis["checks"]}


def entries(cache):
    return {path: path.stat().st_ino for path in cache.glob("*/kernels/*")}


@pytest.mark.gpu
def test_kernels_are_shared_by_weights_and_not_by_shapes(cuda, cache):
    check(torch.nn.Linear(3, 3), [torch.randn(3, 3)], cuda)
    first = entries(cache)
    check(torch.nn.Linear(3, 3), [torch.randn(3, 3)], cuda)
    assert first and entries(cache) == first
    check(torch.nn.Linear(4, 4), [torch.randn(4, 4)], cuda)
    assert len(entries(cache)) > len(first)


@pytest.mark.gpu
@torch.no_grad()
def test_a_model_from_the_cache_can_be_refitted(cuda, monkeypatch):
    import tensorweld.torch as compat

    model, other, x = torch.nn.Linear(3, 3), torch.nn.Linear(3, 3), torch.randn(2, 3)
    fresh = tensorweld.compile(model, x, backend=cuda)
    if torch.cuda.is_available():
        model, other, x = model.cuda(), other.cuda(), x.cuda()
    monkeypatch.setenv("TENSORWELD_BACKEND", cuda)
    compiled = compat.compile(model, arg_inputs=[x], immutable_weights=False)
    assert torch.equal(compiled(x).cpu(), fresh(x.cpu()))
    refitted = compat.dynamo.refit_module_weights(compiled, torch.export.export(other, (x,)))
    torch.testing.assert_close(refitted(x), other(x))


@pytest.mark.gpu
def test_processes_share_the_cache_and_mend_it(cuda, cache):
    def run(_=None):
        result = python("-c", PROGRAM, TENSORWELD_LOG="info")
        assert result.stdout == "True [0.0, 2.0]\n" * 2, result.stderr
        return result.stderr

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(3)))
    first = entries(cache)
    assert len(first) == 1
    assert "compiled 1" not in run() and entries(cache) == first
    next(iter(first)).write_bytes(b"damaged")
    assert run().count("compiled 1") == 1

    assert [(kind["kind"], kind["entries"]) for kind in command("cache")[1]["kinds"]] == [("kernels", 1)]
    assert command("cache", "clear")[1]["cleared_bytes"] > 0 and entries(cache) == {}
    shutil.rmtree(cache)
    cache.write_text("a file where the folder should be")
    assert run().count("builds are not kept") == 1


@pytest.mark.gpu
def test_doctor_runs_the_gpu(cuda):
    status, diagnosis = command("doctor")
    found = checks(diagnosis)
    assert found["driver"][0] == found["cuda:0"][0] == found["cuda on cuda:0"][0] == "ok"
    assert "NVRTC" in found["cuda on cuda:0"][1] and status == (diagnosis["faults"] > 0)


@pytest.mark.gpu
def test_an_idle_gpu_warns_once_with_the_cure(cuda):
    """No NVRTC compiles for so old a card."""
    if torch.cuda.is_available():
        pytest.skip("only the emulated GPU can be made old")
    result = python("-c", PROGRAM, TENSORWELD_EMULATED_CAPABILITY="35")
    assert result.stdout == "False [0.0, 2.0]\n" * 2
    assert result.stderr.count("running on the CPU") == 1 and "pip install nvidia-cuda-nvrtc-cu12" in result.stderr
    status, diagnosis = command("doctor", TENSORWELD_EMULATED_CAPABILITY="35")
    assert status == 1 and "too old for CUDA 13" in checks(diagnosis)["cuda:0"][1]


def test_doctor_works_when_everything_is_missing():
    if not _core.cuda_unavailable_reason():
        pytest.skip("this machine has a GPU")
    status, diagnosis = command("doctor")
    found = checks(diagnosis)
    assert (status, found["driver"][0], found["cpu on cpu"][0], found["cache"][0]) == (0, "absent", "ok", "ok")
    assert found["onnxruntime on cpu"][0] == found["tensorrt"][0] == "absent"
    assert "No faults" in python("-m", "tensorweld", "doctor").stdout


def test_doctor_runs_onnxruntime(onnxruntime):
    verdict, detail = checks(command("doctor")[1])["onnxruntime on cpu"]
    assert verdict == "ok" and "onnxruntime" in detail and "ran a model" in detail


def test_doctor_finds_a_useless_cache_and_a_dropin_over_the_real_package(tmp_path, cache):
    cache.write_text("a file where the folder should be")
    for name in ("tensorweld_dropin-0.1.0", "pywebnn-0.5.12"):
        (tmp_path / f"{name}.dist-info").mkdir()
    status, diagnosis = command("doctor", PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    found = checks(diagnosis)
    assert status == 1 and found["cache"][0] == found["packages"][0] == "fault"
    assert (
        "TENSORWELD_CACHE_DIR" in found["cache"][1]
        and "pip uninstall tensorweld-dropin pywebnn" in found["packages"][1]
    )


def test_cache_refuses_what_it_does_not_know():
    assert "show or clear" in command("cache", "purge")[1]["error"]
    assert "whole number of megabytes" in command("cache", TENSORWELD_CACHE_LIMIT_MB="1GB")[1]["error"]
