"""`torch.compile(backend="tensorweld")`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomllib
import torch

import tensorweld
from checking import MYSTERY, Function, assert_close, device_of, mystery
from tensorweld._pytorch import partition
from tensorweld._pytorch.backend import backend as tensorweld_backend


@pytest.fixture(autouse=True)
def built(monkeypatch):
    """The report of each part that is built."""
    reports, build = [], partition.Part.build

    def recording(part, placement):
        build(part, placement)
        reports.append(part.caller.report())

    monkeypatch.setattr(partition.Part, "build", recording)
    torch.compiler.reset()
    return reports


def compiled(model, backend="cpu", dynamic=None, **options):
    return torch.compile(model, backend=tensorweld_backend, dynamic=dynamic, options={"backend": backend, **options})


def agree(ours, model, *inputs):
    with torch.no_grad():
        expected = model(*inputs)
    assert_close(ours(*inputs), expected, expected)


def test_the_entry_point_needs_no_import_and_takes_a_mode(tmp_path):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    installed = tmp_path / "tensorweld-0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: tensorweld\nVersion: 0\n")
    target = project["entry-points"]["torch_dynamo_backends"]["tensorweld"]
    (installed / "entry_points.txt").write_text(f"[torch_dynamo_backends]\ntensorweld = {target}\n")
    program = """
import sys, torch
double = torch.compile(lambda x: x * 2, backend="tensorweld", mode="reduce-overhead")
assert double(torch.ones(2)).tolist() == [2, 2] and "tensorweld._core" in sys.modules
"""
    path = os.pathsep.join([str(tmp_path), str(Path(tensorweld.__file__).parents[1])])
    subprocess.run([sys.executable, "-c", program], env={**os.environ, "PYTHONPATH": path}, check=True)


def test_symbolic_sizes(backend, built):
    device = device_of(backend)
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval().to(device)
    ours = compiled(layer, backend, dynamic=True)
    for batch, length in [(3, 5), (4, 7), (6, 9), (2, 11)]:
        agree(ours, layer, torch.randn(batch, length, 16, device=device))
    assert [report.backend for report in built] == [backend]


def test_sizes_zero_and_one_and_integer_arguments():
    def function(x, count):
        return x[:, :count].exp() * count

    ours = compiled(function, dynamic=True, backend="auto")
    for rows, count in [(3, 2), (1, 3), (0, 2)]:
        agree(ours, function, torch.randn(rows, 4), count)


def test_a_shape_that_depends_on_an_integer_that_may_be_negative():
    def function(x, kept):
        return x[:, -kept:].exp()

    ours = compiled(function, "auto", dynamic=True)
    with pytest.warns(UserWarning, match="may be negative"):
        for kept in (-2, -3, 0):
            agree(ours, function, torch.randn(2, 5), kept)


def test_a_float_argument_that_varies():
    ours = compiled(lambda x, scale: x * scale)
    assert [ours(torch.ones(()), scale).item() for scale in (1.5, 2.5, -3.5)] == [1.5, 2.5, -3.5]


def test_attention_over_a_growing_cache(built):
    def step(x, keys, values):
        return torch.nn.functional.scaled_dot_product_attention(x, torch.cat([keys, x], 2), torch.cat([values, x], 2))

    ours = compiled(step)
    for length in (3, 4, 5):
        agree(ours, step, torch.randn(1, 2, 1, 16), torch.randn(1, 2, length, 16), torch.randn(1, 2, length, 16))
    assert len(built) == 2


def test_weights_are_read_at_every_call(backend, built):
    device = device_of(backend)
    layers = [torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.MaxPool2d(2), torch.nn.Linear(3, 8)]
    model, x = torch.nn.Sequential(*layers).eval().to(device), torch.randn(2, 3, 8, 8, device=device)
    ours = compiled(model, backend)
    agree(ours, model, x)
    model[0].weight.data += 1
    model[1].running_mean.data += 1
    model[3].weight = torch.nn.Parameter(torch.randn(8, 3, device=device))
    agree(ours, model, x)
    assert len(built) == 1


@pytest.mark.parametrize("freeze", [False, True])
def test_one_graph_serves_many_blocks(freeze, built):
    blocks, x = [torch.nn.Linear(8, 8) for _ in range(3)], torch.randn(2, 8)
    ours = compiled(lambda block, x: block(x).relu(), freeze=freeze)
    for block in blocks * 2:
        agree(ours, lambda block, x: block(x).relu(), block, x)
    assert [report.weight_bytes >= blocks[0].weight.nbytes for report in built] == ([True] * 3 if freeze else [False])


@pytest.mark.parametrize("freeze", [False, True])
def test_writes_and_aliases_are_eager_pytorch_s(freeze):
    def function(x, total):
        total.add_(x)
        doubled = x.mul_(2) + total
        return x[:, ::2], doubled.t()[1:], doubled[0]

    ours, theirs = (Function(function, total=torch.zeros(3, 4)) for _ in range(2))
    run = compiled(ours, freeze=freeze)
    for _ in range(2):
        x = torch.randn(3, 4)
        y = x.clone()
        actual, expected = run(x), theirs(y)
        for result in (*actual, *expected):
            result.add_(1)
        torch.testing.assert_close((actual, x, ours.total), (expected, y, theirs.total), check_stride=True)


def test_graph_breaks_and_fallback(built):
    def function(x):
        y = mystery(x.sin()) * 2
        return y + 1 if y.sum() > 0 else y - 1

    with pytest.warns(UserWarning, match=MYSTERY):
        agree(compiled(function, "auto"), function, torch.randn(4))
    assert len(built) == 3
    torch.compiler.reset()
    with pytest.raises(tensorweld.Error, match=MYSTERY):
        compiled(function, "auto", require_full_compilation=True)(torch.randn(4))


def test_autocast_is_followed_from_call_to_call():
    model, x = torch.nn.Linear(32, 16), torch.randn(4, 32)
    ours, exact = compiled(model), model(x).detach()
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        assert_close(ours(x), model(x), exact)
    agree(ours, model, x)


def test_a_misspelt_option():
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=r"expected options among .* got frozen"):
        compiled(torch.nn.ReLU(), frozen=True)(torch.ones(2))


def test_a_block_without_gradients_does_not_turn_them_on_for_the_rest():
    layer = torch.nn.Linear(4, 4)

    def function(x):
        with torch.no_grad():
            x = x.sin()
        return layer(x)

    ours, x = compiled(function), torch.randn(2, 4)
    agree(ours, function, x)
    assert ours(x).requires_grad and torch.is_grad_enabled()
