import pytest
import torch

from tensorweld import _core

# The reference must have the accuracy of its dtype.
torch.backends.cudnn.allow_tf32 = False
torch.backends.cuda.matmul.allow_tf32 = False


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    """Each back end's name."""
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture
def cuda():
    """The CUDA back end's name, where there is a GPU or the emulated driver."""
    if reason := _core.cuda_unavailable_reason():
        pytest.skip(reason)
    return "cuda"


@pytest.fixture(autouse=True)
def _seeded(monkeypatch):
    monkeypatch.delenv("TENSORWELD_BACKEND", raising=False)
    torch.manual_seed(0)
