"""A stand-in for a model that goes on changing."""

from __future__ import annotations

import os
from typing import Any

import torch

from tensorweld._accelerate import variant
from tensorweld._accelerate.forward import Forward
from tensorweld._accelerate.hooks import own_forward
from tensorweld.torch._saving import save_atomically
from tensorweld.torch._settings import Settings


class MutableTorchTensorRTModule:
    """Stands in for a model, whose attributes it forwards.

    It compiles at the first call, refits when a weight has changed, and compiles again when the model's structure or
    the inputs no longer fit.
    """

    def __init__(self, pytorch_model: torch.nn.Module, *, strict: bool = True, **settings: Any) -> None:
        vars(self).update(original_model=pytorch_model, _settings=Settings.parse(settings))
        self._start(varies=False)

    def _start(self, varies: bool) -> None:
        model, options = self.original_model, vars(self._settings.options())
        settings = variant.Settings(**options | {"borrows_weights": True, "copy_weights": True})
        vars(self).update(_forward=Forward(model, own_forward(model), settings, varies, variant.Favourite.FIRST_CALL))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return torch.nn.Module._call_impl(self, *args, **kwargs)  # type: ignore[arg-type]  # For the model's hooks.

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._forward(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "original_model":  # A copy that has no state yet.
            raise AttributeError(name)
        value = getattr(self.original_model, name)
        if getattr(value, "__self__", None) is not self.original_model:
            return value

        def method(*args: Any, **kwargs: Any) -> Any:
            result = value(*args, **kwargs)
            self._forward.engines.release_if_changed()
            # `module = module.eval()` must not lose the stand-in.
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
        """Lets sizes vary from the next call on. They need no ranges."""
        self._start(varies=True)

    def compile(self) -> None:
        """Lets go of what is out of date. The next call refits or compiles."""
        self._forward.engines.release_if_changed()

    refit_gm = compile

    @staticmethod
    def save(module: MutableTorchTensorRTModule, path: str | os.PathLike[str]) -> None:
        save_atomically(path, lambda staged: torch.save(vars(module), staged))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> MutableTorchTensorRTModule:
        """Reads what `save` wrote. That is a pickle, so the file must be trusted."""
        module = object.__new__(MutableTorchTensorRTModule)
        vars(module).update(torch.load(path, weights_only=False))
        return module
