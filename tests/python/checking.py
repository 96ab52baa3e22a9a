"""Holds an engine to eager PyTorch."""

import copy
import os

import pytest
import torch
from torch.utils import _pytree as pytree

import tensorweld

RUNS_ALL = "TENSORWELD_TEST_ALL" in os.environ or torch.cuda.is_available()


def skip_unless_all(is_slow=True):
    if is_slow and not RUNS_ALL:
        pytest.skip("it is slow without a GPU; TENSORWELD_TEST_ALL=1 runs it")


class Function(torch.nn.Module):
    """A function as a module. Keyword tensors become buffers, and follow the inputs as its arguments."""

    def __init__(self, function, **weights):
        super().__init__()
        self.function, self.names = function, list(weights)
        for name, weight in weights.items():
            self.register_buffer(name, weight)

    def forward(self, *args):
        return self.function(*args, **{name: getattr(self, name) for name in self.names})


@torch.library.custom_op("tensorweld_tests::mystery", mutates_args=())
def mystery(x: torch.Tensor) -> torch.Tensor:
    """An operator that only PyTorch can run."""
    return x.flip(-1) + 1


mystery.register_fake(torch.empty_like)
MYSTERY = "tensorweld_tests.mystery.default"


def device_of(backend):
    """Where a test's tensors go. The engine stages host tensors where torch sees no GPU, as under the emulated driver,
    and where TENSORWELD_TEST_HOST_TENSORS keeps PyTorch's own kernels away from compute-sanitizer."""
    on_gpu = (
        backend in ("cuda", "tensorrt")
        and "TENSORWELD_TEST_HOST_TENSORS" not in os.environ
        and torch.cuda.is_available()
    )
    return "cuda" if on_gpu else "cpu"


def copies(values, device):
    """Fresh copies of nested tensors, with the same strides and offsets."""

    def one(x):
        memory = torch.empty(0, dtype=x.dtype, device=x.device).set_(x.untyped_storage()).to(device, copy=True)
        return memory.as_strided(x.shape, x.stride(), x.storage_offset())

    return pytree.tree_map_only(torch.Tensor, one, values)


def is_narrow(x):
    return isinstance(x, torch.Tensor) and x.dtype in (torch.float16, torch.bfloat16)


def widened(values):
    return pytree.tree_map(lambda x: x.float() if is_narrow(x) else x, values)


def relative_error(actual, exact):
    finite = exact.isfinite() & actual.isfinite()
    actual, exact = actual[finite].double(), exact[finite].double()
    return ((actual - exact).norm() / exact.norm().clamp_min(1e-30)).item()


def assert_close(actual, eager, exact, narrow=False, name="output"):
    """Integers are exact. The relative L2 error of floats against `exact`, the result in float32, is at most twice
    eager PyTorch's, or 1e-5 (1e-3 where the model has 16-bit floats) if that is more."""
    assert (actual.dtype, actual.shape, actual.device) == (eager.dtype, eager.shape, eager.device), name
    if not actual.is_floating_point():
        assert torch.equal(actual, eager), f"{name}: {actual} is not {eager}"
        return
    special = ~(actual.isfinite() & eager.isfinite())
    torch.testing.assert_close(actual[special], eager[special], rtol=0, atol=0, equal_nan=True)
    allowed = max(2 * relative_error(eager, exact), 1e-3 if narrow or is_narrow(actual) else 1e-5)
    error = relative_error(actual, exact)
    assert error <= allowed, f"{name}: the relative error {error:.3g} is above {allowed:.3g}"


def assert_all_close(actual, eager, exact, narrow, name):
    leaves, structure = pytree.tree_flatten(actual)
    assert structure == pytree.tree_structure(eager)
    for i, (a, b, c) in enumerate(zip(leaves, pytree.tree_leaves(eager), pytree.tree_leaves(exact), strict=True)):
        if isinstance(b, torch.Tensor):
            assert_close(a, b, c, narrow, f"{name} {i}")
        else:
            assert a == b


@torch.no_grad()
def check(module, inputs, backend, *, others=(), dynamic_shapes=None, compiler=None, fallback_ops=()):
    """Compiles a module or a function for `inputs`, and calls it with them and then with each of `others`.

    The results, and what is left in the inputs and buffers, must be eager PyTorch's. `compiler` stands in for
    `tensorweld.compile`, as `compiler(module, inputs)`. Exactly `fallback_ops` must be left to PyTorch.
    Gives the engine.
    """
    device = device_of(backend)
    module = module if isinstance(module, torch.nn.Module) else Function(module)
    module, eager = (copy.deepcopy(module).eval().to(device) for _ in range(2))
    narrow = any(map(is_narrow, [*pytree.tree_leaves(inputs), *module.parameters(), *module.buffers()]))
    exact = copy.deepcopy(eager).float() if narrow else None

    example = copies(tuple(inputs), device)
    if compiler:
        engine = compiler(module, example)
    elif fallback_ops:
        with pytest.warns(UserWarning, match="tensorweld leaves these operators to PyTorch"):
            engine = tensorweld.compile(module, example, device=backend, dynamic_shapes=dynamic_shapes)
    else:
        engine = tensorweld.compile(module, example, backend=backend, dynamic_shapes=dynamic_shapes)
    assert engine.backend == backend
    assert engine.report().fallback_ops == list(fallback_ops)

    for call, arguments in enumerate([inputs, *others]):
        ours, theirs, wide = (copies(tuple(arguments), device) for _ in range(3))
        actual = {"output": engine(*ours), "input": ours, "buffer": list(module.buffers())}
        engine.synchronize()
        expected = reference = {"output": eager(*theirs), "input": theirs, "buffer": list(eager.buffers())}
        if narrow:
            wide = widened(wide)
            reference = {"output": exact(*wide), "input": wide, "buffer": list(exact.buffers())}
        for kind in actual:
            assert_all_close(actual[kind], expected[kind], reference[kind], narrow, f"call {call}, {kind}")
    return engine
