"""The names that programs for Torch-TensorRT's TorchScript front end use."""

from __future__ import annotations

from typing import Any

from tensorweld.torch import _compile, logging

__all__ = ["compile", "logging"]


def compile(module: Any, inputs: Any = None, **settings: Any) -> Any:
    return _compile.compile(module, "ts", inputs, **settings)
