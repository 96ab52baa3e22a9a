"""Switches of Torch-TensorRT's runtime.

A compiled part is always one CUDA graph, serves its whole range of shapes, and runs on its own device. So these change
nothing, and each context gives back the module.
"""

from __future__ import annotations

import warnings
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from tensorweld.torch._module import CompiledModule

TorchTensorRTModule = CompiledModule

_cudagraphs_mode = False


def enable_cudagraphs(compiled_module: Any) -> nullcontext[Any]:
    return nullcontext(compiled_module)


enable_pre_allocated_outputs = enable_output_allocator = enable_cudagraphs


def optimization_profile(module: Any, profile: int | str | None) -> nullcontext[Any]:
    return nullcontext(module)


def set_multi_device_safe_mode(mode: bool) -> nullcontext[None]:
    return nullcontext()


def set_cudagraphs_mode(mode: bool) -> None:
    global _cudagraphs_mode
    _cudagraphs_mode = bool(mode)


def get_cudagraphs_mode() -> bool:
    """What was last set."""
    return _cudagraphs_mode


def get_whole_cudagraphs_mode() -> bool:
    """False: operators left to PyTorch are never captured."""
    return False


def runtime_config(target_or_targets: Any, **overrides: Any) -> nullcontext[Any]:
    return nullcontext(target_or_targets)


def set_dynamic_shapes_kernel_strategy(target_or_targets: Any, strategy: str) -> nullcontext[Any]:
    return nullcontext(target_or_targets)


@dataclass
class RuntimeSettings:
    dynamic_shapes_kernel_specialization_strategy: str = "lazy"
    cuda_graph_strategy: str = "disabled"
    runtime_cache: Any = None


@dataclass
class RuntimeCache:
    """Stays empty, since kernels are in tensorweld's own cache."""

    path: Any = ""


def runtime_cache(target_or_targets: Any, path: Any = "", autosave: bool = True) -> nullcontext[RuntimeCache]:
    return nullcontext(RuntimeCache(path))


class weight_streaming(nullcontext[Any]):
    """All weights stay on the GPU, and a smaller budget gets a warning."""

    def __init__(self, module: Any) -> None:
        super().__init__(self)
        self.total_device_budget: int = module.engine.report().weight_bytes

    @property
    def device_budget(self) -> int:
        return self.total_device_budget

    @device_budget.setter
    def device_budget(self, budget: int) -> None:
        if budget < self.total_device_budget:
            message = f"tensorweld does not stream weights, so all {self.total_device_budget} bytes stay on the GPU"
            warnings.warn(message, stacklevel=2)

    def get_automatic_weight_streaming_budget(self) -> int:
        return self.total_device_budget
