"""Converters drive TensorRT's network builder, so they are never called. An operator means what PyTorch defines."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from tensorweld.torch._settings import Settings as CompilationSettings
from tensorweld.torch.dynamo.conversion import plugins

__all__ = ["CompilationSettings", "ConversionContext", "ConverterPriority", "dynamo_tensorrt_converter", "plugins"]


class ConversionContext:
    """For the annotations of converters."""


class ConverterPriority(Enum):
    STANDARD = auto()
    HIGH = auto()


def dynamo_tensorrt_converter(key: Any, **options: Any) -> Callable[[Any], Any]:
    warnings.warn(f"tensorweld ignores the converter of {key}, and computes what PyTorch defines", stacklevel=2)
    return lambda converter: converter
