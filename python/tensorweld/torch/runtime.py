"""Switches of Torch-TensorRT's runtime.

A compiled part is always one CUDA graph, serves its whole range of shapes, and runs on its own device. So these change
nothing, and each context gives back the module.
"""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any, NoReturn

from tensorweld._core import Error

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


def weight_streaming(module: Any) -> NoReturn:
    raise Error(
        "tensorweld does not stream weights, so they must fit the GPU; a model in 16 bits needs half the memory"
    )
