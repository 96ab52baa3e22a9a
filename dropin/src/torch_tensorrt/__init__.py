"""Makes `torch_tensorrt` another name for `tensorweld.torch`, and registers its back ends for `torch.compile`."""

import importlib
import pkgutil
import sys

import torch

import tensorweld.torch
from tensorweld.torch._compile import backend

for name in ("tensorrt", "torch_tensorrt", "aot_torch_tensorrt_aten"):
    torch._dynamo.register_backend(backend, name)

# `from torch_tensorrt.runtime import ...` looks the submodule up by its full name.
ours = tensorweld.torch.__name__
for found in pkgutil.walk_packages(tensorweld.torch.__path__, f"{ours}."):
    sys.modules[__name__ + found.name.removeprefix(ours)] = importlib.import_module(found.name)
for name in ("distributed", "executorch", "fx"):
    sys.modules[f"{__name__}.{name}"] = getattr(tensorweld.torch, name)
sys.modules[f"{__name__}.ts.logging"] = tensorweld.torch.logging
sys.modules[__name__] = tensorweld.torch
