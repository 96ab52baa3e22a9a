"""Torch-TensorRT's names for dtypes, layouts and devices."""

from __future__ import annotations

import sysconfig
from enum import Enum, auto
from typing import Any

import numpy as np
import torch

from tensorweld._core import Error


class dtype(Enum):
    u8 = uint8 = torch.uint8
    i8 = int8 = torch.int8
    i32 = int32 = int = torch.int32
    i64 = int64 = long = torch.int64
    f16 = fp16 = float16 = half = torch.float16
    f32 = fp32 = float32 = float = torch.float32
    f64 = fp64 = float64 = double = torch.float64
    b = bool = torch.bool
    bf16 = bfloat16 = torch.bfloat16
    f8 = fp8 = float8 = torch.float8_e4m3fn
    f4 = fp4 = float4 = torch.float4_e2m1fn_x2
    unknown = None

    @classmethod
    def _missing_(cls, value: object) -> dtype:
        if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
            return cls(torch.from_numpy(np.empty(0, value)).dtype)
        raise TypeError(f"expected a dtype that Torch-TensorRT has, got {value!r}")

    def to(self, kind: type) -> Any:
        """The same dtype as a `torch.dtype` or a `numpy.dtype`."""
        if kind not in (torch.dtype, np.dtype):
            raise TypeError(f"expected torch.dtype or numpy.dtype, got {kind!r}")
        return self.value if kind is torch.dtype else torch.empty(0, dtype=self.value).numpy().dtype


class memory_format(Enum):
    linear = contiguous = torch.contiguous_format
    hwc = channels_last = torch.channels_last
    dhwc = channels_last_3d = torch.channels_last_3d


class DeviceType(Enum):
    GPU = auto()
    DLA = auto()


class EngineCapability(Enum):
    STANDARD = auto()
    SAFETY = auto()
    DLA_STANDALONE = auto()


class Platform(Enum):
    LINUX_X86_64 = auto()
    LINUX_AARCH64 = auto()
    WIN_X86_64 = auto()
    UNKNOWN = auto()

    @classmethod
    def current_platform(cls) -> Platform:
        known = {
            "linux-x86_64": cls.LINUX_X86_64,
            "linux-aarch64": cls.LINUX_AARCH64,
            "win-amd64": cls.WIN_X86_64,
        }
        return known.get(sysconfig.get_platform(), cls.UNKNOWN)


class Device:
    """A GPU, as `Device("cuda:0")`, `Device("gpu:0")` or `Device(gpu_id=0)`."""

    device_type = DeviceType.GPU

    def __init__(
        self, name: str | None = None, /, *, gpu_id: int = 0, dla_core: int = -1, allow_gpu_fallback: bool = False
    ) -> None:
        kind, _, index = (name or f"cuda:{gpu_id}").lower().partition(":")
        if kind == "dla" or dla_core >= 0:
            raise Error("tensorweld cannot use a DLA; name a GPU, as in Device('cuda:0')")
        if kind not in ("cuda", "gpu") or not (index or "0").isdigit():
            raise ValueError(f"expected a device such as 'cuda:0', got {name!r}")
        self.gpu_id = int(index or 0)

    def __str__(self) -> str:
        return f"cuda:{self.gpu_id}"
