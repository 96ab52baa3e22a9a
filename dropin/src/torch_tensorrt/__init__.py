"""Makes `torch_tensorrt` another name for `tensorweld.torch`, and registers its back ends for `torch.compile`."""

import sys

import torch

import tensorweld.torch
from tensorweld.torch._compile import backend

for name in ("tensorrt", "torch_tensorrt", "aot_torch_tensorrt_aten"):
    torch._dynamo.register_backend(backend, name)

# `from torch_tensorrt.runtime import ...` looks the submodule up by its full name.
sys.modules[f"{__name__}.ts.logging"] = tensorweld.torch.logging
for name in ("dynamo", "logging", "runtime", "ts"):
    sys.modules[f"{__name__}.{name}"] = getattr(tensorweld.torch, name)
sys.modules[__name__] = tensorweld.torch
