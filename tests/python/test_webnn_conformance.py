import os
import random
from pathlib import Path

import pytest
import torch

import webnn_conformance as conformance
from tensorweld import webnn

FOLDER = os.environ.get(conformance.VARIABLE)
FILES = sorted(Path(FOLDER).glob("*.json")) if FOLDER else []
# The emulator compiles each kernel with the host's compiler, so it runs a share of the cases.
EMULATED_SHARE = float(os.environ.get("TENSORWELD_WEBNN_EMULATED_SHARE", "0.02"))

pytestmark = pytest.mark.skipif(not FOLDER, reason=f"{conformance.VARIABLE} does not name the folder of WebNN's cases")


def chosen(path, backend):
    cases = conformance.read(path)
    if backend == "cpu" or torch.cuda.is_available():
        return cases
    draw = random.Random(path.name)
    return [case for case in cases if draw.random() < EMULATED_SHARE]


def test_the_folder_has_cases_for_every_operator():
    limits = webnn.ML().create_context(accelerated=False).op_support_limits()
    others = {"preferredInputLayout", "maxTensorByteLength", "input", "constant", "output"}
    assert limits.keys() - others - {path.stem for path in FILES} == {"shape", "squeeze", "unsqueeze"}


@pytest.mark.parametrize(
    ("backend", "path"),
    [
        pytest.param(backend, path, id=f"{backend}-{path.stem}", marks=[pytest.mark.gpu] if backend == "cuda" else [])
        for backend in ("cpu", "cuda")
        for path in FILES
        if chosen(path, backend)
    ],
    indirect=["backend"],
)
def test_cases(backend, path):
    context = webnn.ML().create_context(backend=backend)
    failures = []
    for case in chosen(path, backend):
        try:
            conformance.check(context, *conformance.build(context.create_graph_builder(), case), case)
        except Exception as error:
            failures.append(f"{case['name']}: {error}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_cases_survive_both_file_formats(path, tmp_path):
    context = webnn.ML().create_context(accelerated=False)
    for case in conformance.read(path):
        # A tensor given as one value is a large one, and would take minutes as JSON.
        if not all(isinstance(tensor["data"], list) for tensor in case["graph"]["inputs"].values()):
            continue
        builder = webnn.MLGraphBuilder()
        outputs, inputs = conformance.spell(builder, case)
        files = [tmp_path / "graph.json"]
        if all(name.isascii() and name.isidentifier() for name in [*inputs, *outputs]):
            files.append(tmp_path / "graph.webnn")
            builder.save(outputs, files[1])
        builder.build(outputs).save(files[0])
        for file in files:
            conformance.check(context, webnn.MLGraph.load(file), inputs, case)
