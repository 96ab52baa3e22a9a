"""Each architecture matches eager PyTorch with nothing left to it.

A seeded share runs by default. All run on a real GPU, and with TENSORWELD_TEST_ALL=1.
"""

import random

import pytest
import torch

from architectures import ARCHITECTURES
from checking import RUNS_ALL, check

# The emulator compiles each kernel with the host's compiler, which is slow.
SHARES = {"cpu": 10, "cuda": 1}
ORDER = random.Random(0).sample(sorted(ARCHITECTURES), len(ARCHITECTURES))


def cases(backend, *marks):
    names = sorted(ARCHITECTURES if RUNS_ALL else ORDER[: SHARES[backend]])
    return [pytest.param(name, backend, marks=marks, id=f"{name}-{backend}") for name in names]


@pytest.mark.parametrize(("name", "backend"), cases("cpu") + cases("cuda", pytest.mark.gpu), indirect=["backend"])
def test_architecture(name, backend):
    if name == "deberta" and not hasattr(torch.jit, "script"):
        pytest.skip("transformers needs TorchScript for it")
    model, inputs = ARCHITECTURES[name]()
    unseen = [torch.randn_like(x) if x.is_floating_point() else x.flip(0) if x.dim() else x + 1 for x in inputs]
    check(model, inputs, backend, others=[unseen])
