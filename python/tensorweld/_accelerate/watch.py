"""Notices every change to a module that could change what it computes."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Any

import torch

from tensorweld._accelerate import stamps
from tensorweld._accelerate.hooks import compute_dtype, own_forward, twin_of
from tensorweld._accelerate.snapshot import Snapshot, are_equal

# Their hooks only compute, or gather what becomes a result, so tracing takes them in.
_TRACEABLE_HOOKS = ("transformers.", "torch.nn.utils.")
_GLOBAL_HOOKS = (torch.nn.modules.module._global_forward_hooks, torch.nn.modules.module._global_forward_pre_hooks)


class Watch(Snapshot):
    """A module at one moment: the attributes of all its parts, and the stamps of all its tensors."""

    def __init__(self, root: torch.nn.Module, opened: Container[int]) -> None:
        self.modules = list(root.modules())
        super().__init__(opened, list(map(id, self.modules)))
        self._twin: torch.nn.Module | None = None
        for module in self.modules:
            self._add_module(module, module is root)
        for hooks in _GLOBAL_HOOKS:
            self._save(hooks)

        self.obstacle = self._find_obstacle()
        self.stamps = [] if self.obstacle else list(map(stamps.stamp, self.tensors))
        self._epoch = stamps.epoch
        first: dict[int, int] = {}
        ties = [first.setdefault(stamp, place) for place, stamp in enumerate(self.stamps)]
        kinds = [] if self.obstacle else [(t.dtype, t.device, t.shape, t.stride()) for t in self.tensors]
        self.structure = Structure(self.modules, self._settings, kinds, ties)

    def is_current(self) -> bool:
        if not self.has_same_attributes():
            return False
        if self.obstacle:
            return self._find_obstacle() == self.obstacle
        if not self.has_same_tensors():
            return False
        if self.is_unwritten():
            return True
        if list(map(stamps.stamp, self.tensors)) != self.stamps:
            return False
        self._epoch = stamps.epoch
        return True

    def is_unwritten(self) -> bool:
        """Whether the marks alone show that the tensors of that moment still have their memory and values."""
        return not self.obstacle and self._epoch == stamps.epoch and all(map(stamps.is_marked, self.tensors))

    def held_tensors(self) -> list[torch.Tensor]:
        """The module's own objects, each once."""
        return list({id(tensor): tensor for tensor in self._current()}.values())

    def pinned(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        """The root's forward, which computes as it does now even after the module's attributes have changed."""
        if self._twin is None:
            self._twin = twin_of(self.modules[0], forward)
        twin = self._twin

        def call(*args: Any, **kwargs: Any) -> Any:
            is_same = self.has_same_attributes() and self.has_same_tensors()
            return (forward if is_same else twin.forward)(*args, **kwargs)

        return call

    def _find_obstacle(self) -> str | None:
        """Why a trace would not do all that the module does."""
        if any(_GLOBAL_HOOKS):
            return "hooks are registered for all modules"
        for tensor in self._current():
            if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
                return "a weight is not a plain dense tensor"
            if tensor.is_meta:
                return "a weight is on the meta device"
        for module in self.modules[1:]:
            hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
            if not all(getattr(hook, "__module__", "").startswith(_TRACEABLE_HOOKS) for hook in hooks):
                return f"a {type(module).__name__} in it has hooks"
            if getattr(own_forward(module), "__self__", None) is not module and not compute_dtype(module):
                return f"the forward of a {type(module).__name__} in it has been replaced"
        return None


class Structure:
    """All of a module but the values of its tensors, which it does not keep alive."""

    def __init__(self, modules: list[torch.nn.Module], *description: Any) -> None:
        self._modules, self._description = modules, description

    def has_modules_of(self, other: Structure) -> bool:
        return self._modules == other._modules

    def matches(self, other: Structure) -> bool:
        return self.has_modules_of(other) and are_equal(self._description, other._description)
