"""Many calls, many threads and many layouts give the same results, in the same memory."""

import gc
import itertools
import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch

import tensorweld
from checking import RUNS_ALL, Function, assert_close, device_of


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def compile_for_any_length(model, x, backend):
    sizes = [({0: torch.export.Dim("length", max=512)},)]
    engine = tensorweld.compile(Function(model), x, backend=backend, dynamic_shapes=sizes)
    assert (engine.backend, engine.report().fallback_ops) == (backend, [])
    return engine


def block(device):
    layers = torch.nn.Linear(16, 32), torch.nn.GELU(), torch.nn.Linear(32, 8), torch.nn.Softmax(0)
    return torch.nn.Sequential(*layers).requires_grad_(False).to(device)


def test_sixteen_threads_call_with_changing_shapes(backend):
    device = device_of(backend)
    model = block(device)
    inputs = [torch.randn(length, 16, device=device) for length in range(2, 202 if RUNS_ALL else 42)]
    engine = compile_for_any_length(model, inputs[3], backend)
    alone = [engine(x).cpu() for x in inputs]
    for x, y in zip(inputs, alone, strict=True):
        assert_close(y, model(x).cpu(), model(x).cpu())

    def calls(thread):
        has_stream = device == "cuda" and thread % 4 != 0
        with torch.cuda.stream(torch.cuda.Stream()) if has_stream else nullcontext():
            order = random.Random(thread).sample(range(len(inputs)), len(inputs))
            results = [engine(inputs[i]) for i in order]
            return all(torch.equal(y.cpu(), alone[i]) for i, y in zip(order, results, strict=True))

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(calls, range(16)))


def bytes_in_use(device):
    """On the host, and on the GPU."""
    gc.collect()
    on_host = int(Path("/proc/self/statm").read_text().split()[1]) * 4096
    return np.array([on_host, -torch.cuda.mem_get_info()[0] if device == "cuda" else 0])


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="only Linux tells the memory in use so simply")
@pytest.mark.parametrize("kind", ["torch", "numpy"])
def test_memory_stays_flat_over_many_calls(kind, backend):
    """A million calls with torch tensors where all tests run."""
    device = device_of(backend)
    if device == "cuda" and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("it measures the whole GPU's memory, which other workers use")
    is_emulated = backend == "cuda" and not torch.cuda.is_available()
    calls = 2000 if is_emulated else 1_000_000 if RUNS_ALL and kind == "torch" else 50_000
    inputs = [torch.randn(length, 4, device=device) for length in range(2, 10)]
    engine = compile_for_any_length(lambda x: x.relu().cumsum(0), inputs[0], backend)
    expected = inputs[-1].relu().cumsum(0).cpu()
    if kind == "numpy":
        inputs = [x.cpu().numpy() for x in inputs]

    def call(count):
        for x in itertools.islice(itertools.cycle(inputs), count):
            y = engine(x)
        torch.testing.assert_close(torch.as_tensor(y).cpu(), expected)
        return bytes_in_use(device)

    before = call(800)
    growth = call(calls) - before
    print(f"{calls} calls: {growth[0]} more bytes on the host, and {growth[1]} on the GPU")
    # The least that an allocation takes is 16 bytes.
    assert growth.max() < max(8 * calls, 1 << 18)


def test_every_run_and_every_build_gives_the_same_bits(backend):
    """Each of these sums is split between blocks or threads."""

    def sums(x, w):
        keys = x.view(1, 2, -1, 32).half()
        mixed = torch.nn.functional.scaled_dot_product_attention(keys[:, :, :1], keys, keys)
        return x.half() @ w.half(), x[:1] @ w, x.sum(), x.flatten().cumsum(0), x.softmax(-1), mixed, x.topk(5).indices

    device = device_of(backend)
    depth, runs = (16384, 100) if RUNS_ALL else (4096, 2)
    x, w = torch.randn(20, depth, device=device), torch.randn(depth, 16, device=device)
    engines = [tensorweld.compile(Function(sums), (x, w), backend=backend) for _ in range(2)]
    assert (engines[0].backend, engines[0].report().fallback_ops) == (backend, [])
    first = engines[0](x, w)
    for engine in engines * runs:
        assert all(map(torch.equal, engine(x.clone(), w), first))


def strided(values, draw):
    """Equal values, with the axes in another order in memory, with gaps, and at an odd address."""
    order = draw.sample(range(values.dim()), values.dim())
    steps = [draw.choice([1, 1, 2, 3]) for _ in order]
    room = values.new_empty([values.shape[axis] * step + 1 for axis, step in zip(order, steps, strict=True)])
    for place, (axis, step) in enumerate(zip(order, steps, strict=True)):
        start = draw.choice([0, 1])
        room = room[(slice(None),) * place + (slice(start, start + values.shape[axis] * step, step),)]
    return room.permute([order.index(axis) for axis in range(values.dim())]).copy_(values)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.int64])
def test_inputs_of_random_strides_are_read_and_updated(dtype, backend):
    draw = random.Random(0)
    a, b = torch.randint(50, (2, 3, 1, 5, 8), device=device_of(backend)).to(dtype)
    engine = tensorweld.compile(Function(lambda a, b: a.add_(b) * 2), (a.clone(), b.clone()), backend=backend)
    assert (engine.backend, engine.report().fallback_ops) == (backend, [])
    for turn in range(60):
        addend = b[:, :, :1].expand_as(b) if turn % 5 == 0 else strided(b, draw)
        given = strided(a, draw), addend
        if turn % 2 == 0:
            updated, result = given[0], engine(*given)
        else:
            # NumPy's strides may also be negative.
            axis = draw.randrange(4)
            arrays = np.flip(strided(a.flip(axis).cpu(), draw).numpy(), axis), addend.cpu().numpy()
            result = torch.from_numpy(engine(*arrays))
            updated = torch.from_numpy(arrays[0].copy())
        assert updated.tolist() == (a + addend).tolist()
        assert result.tolist() == ((a + addend) * 2).tolist()
    with pytest.raises(tensorweld.Error, match="read-only"):
        engine(np.broadcast_to(arrays[0], a.shape), arrays[1])
