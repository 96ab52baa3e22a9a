"""A stand-in for a model that goes on changing."""

from __future__ import annotations

import os
from typing import Any

import torch

from tensorweld.torch._compile import backend
from tensorweld.torch._settings import check_names


class MutableTorchTensorRTModule:
    """Stands in for a model, whose attributes it forwards.

    Every call reads the weights as they are then, so no change to them can be missed. It compiles at the first call,
    and again when the model's structure or the inputs no longer fit.
    """

    def __init__(self, pytorch_model: torch.nn.Module, *, strict: bool = True, **settings: Any) -> None:
        check_names(settings)
        vars(self).update(original_model=pytorch_model, _settings=settings)
        self._wrap(None)

    def _wrap(self, dynamic: bool | None) -> None:
        compiled = torch.compile(self.original_model, backend=backend, dynamic=dynamic, options=self._settings)
        vars(self).update(_compiled=compiled, _dynamic=dynamic)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with torch.no_grad():
            return self._compiled(*args, **kwargs)

    forward = __call__

    def __getattr__(self, name: str) -> Any:
        if name == "original_model":  # A copy that has no state yet.
            raise AttributeError(name)
        value = getattr(self.original_model, name)
        if getattr(value, "__self__", None) is not self.original_model:
            return value

        def method(*args: Any, **kwargs: Any) -> Any:
            # `module = module.eval()` must not lose the stand-in.
            result = value(*args, **kwargs)
            return self if result is self.original_model else result

        return method

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.original_model, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.original_model, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Pipelines choose what to do with a component by `isinstance`."""
        return type(self.original_model)

    def set_expected_dynamic_shape_range(self, args_dynamic_range: Any, kwargs_dynamic_range: Any) -> None:
        """Lets sizes vary from the first call on. They need no ranges."""
        self._wrap(True)

    def refit_gm(self) -> None:
        """Has nothing to do, since weights are read at every call."""

    @staticmethod
    def save(module: MutableTorchTensorRTModule, path: str | os.PathLike[str]) -> None:
        torch.save((module.original_model, module._settings, module._dynamic), path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> MutableTorchTensorRTModule:
        """Reads what `save` wrote. That is a pickle, so the file must be trusted."""
        model, settings, dynamic = torch.load(path, weights_only=False)
        module = MutableTorchTensorRTModule(model, **settings)
        module._wrap(dynamic)
        return module
