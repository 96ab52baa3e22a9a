"""Parts of Torch-TensorRT that can be imported, and that name the way forward when they are used."""

from __future__ import annotations

from types import ModuleType
from typing import NoReturn

from tensorweld._core import Error


class _Absent(ModuleType):
    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Error(f"{self.__name__}.{name} is not supported: {self.__doc__}")


distributed = _Absent("torch_tensorrt.distributed", "compile the part of the model that each process runs")
executorch = _Absent("torch_tensorrt.executorch", "save() writes an export archive, which ExecuTorch can lower")
fx = _Absent("torch_tensorrt.fx", "torch_tensorrt.compile takes the same modules")
