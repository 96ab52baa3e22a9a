"""Notices every change to a module that could change what it computes."""

from __future__ import annotations

import argparse
import dataclasses
import inspect
import operator
from collections import deque
from collections.abc import Callable, Collection
from enum import Enum
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from tensorweld._accelerate import stamps
from tensorweld._accelerate.hooks import Hook, compute_dtype, own_forward, twin_of
from tensorweld._pytorch.assignments import derived_attributes

# Attributes that libraries set from call to call, and on which no forward depends.
_BOOKKEEPING = {"_hf_hook", "_old_forward", "_previous_max_cache_length", "generation_config"}
_IDLE_CONTAINERS = vars(torch.nn.Module()).keys() - {
    *("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
}
# Their hooks only compute, or gather what becomes a result, so tracing takes them in.
_TRACEABLE_HOOKS = ("transformers.", "torch.nn.utils.")
_GLOBAL_HOOKS = (torch.nn.modules.module._global_forward_hooks, torch.nn.modules.module._global_forward_pre_hooks)
# A longer container within an object, such as a tokenizer's vocabulary, is not worth comparing at every call.
_MOST_ITEMS = 4096
_CONTAINERS = (dict, list, set, tuple, deque)


class _AnyTensor:
    def __eq__(self, other: object) -> bool:
        return isinstance(other, torch.Tensor)


_ANY_TENSOR = _AnyTensor()


class _ArrayValues:
    def __init__(self, array: np.ndarray) -> None:
        self._values = array.dtype, array.shape, array.tobytes()

    def __eq__(self, other: object) -> bool:
        other = _ArrayValues(other) if isinstance(other, np.ndarray) else other
        return isinstance(other, _ArrayValues) and self._values == other._values


def _has_attributes(value: Any) -> bool:
    is_opaque = isinstance(value, torch.Tensor | Enum | type | ModuleType | Hook) or inspect.isroutine(value)
    return not is_opaque and type(getattr(value, "__dict__", None)) is dict


def _is_record(value: Any) -> bool:
    """Whether its purpose is to hold settings."""
    is_namespace = isinstance(value, SimpleNamespace | argparse.Namespace)
    return is_namespace or dataclasses.is_dataclass(value) or type(value).__name__.endswith("Config")


def _are_equal(saved: Any, other: Any) -> bool:
    try:
        return bool(saved == other)
    except (RuntimeError, ValueError):  # An array has taken the place of another value.
        return False


class Watch:
    """A module at one moment: the attributes of all its parts, and the stamps of all its tensors.

    It is checked at every call, so each check is a few passes over lists that never leave C.
    """

    def __init__(self, root: torch.nn.Module) -> None:
        self.modules = list(root.modules())
        self._containers: list[Any] = []
        self._contents: list[Any] = []  # Of each container, with _ANY_TENSOR for its tensors.
        self._empty: list[Any] = []
        self._holders: list[Any] = []  # Each tensor is `holder[key]`.
        self._keys: list[Any] = []
        self._seen = set(map(id, self.modules))
        self._twin: torch.nn.Module | None = None
        self._settings: list[Any] = []
        for module in self.modules:
            self._add_module(module, module is root)
        for hooks in _GLOBAL_HOOKS:
            self._save(hooks)

        self.tensors = [tensor.detach() for tensor in self._current()]
        self.obstacle = self._find_obstacle()
        self.stamps = [] if self.obstacle else list(map(stamps.stamp, self.tensors))
        self._epoch = stamps.epoch
        first: dict[int, int] = {}
        ties = [first.setdefault(stamp, place) for place, stamp in enumerate(self.stamps)]
        kinds = [] if self.obstacle else [(t.dtype, t.device, t.shape, t.stride()) for t in self.tensors]
        self.structure = Structure(self.modules, self._settings, kinds, ties)

    def has_same_attributes(self) -> bool:
        return not any(self._empty) and _are_equal(self._contents, self._containers)

    def has_same_tensors(self) -> bool:
        """Whatever their values. The attributes must be the same."""
        return all(map(torch.Tensor.is_set_to, self.tensors, self._current()))

    def has_same_uncast_tensors(self) -> bool:
        """The same, apart from those of diffusers' layerwise casting, which each eager call converts and puts back."""
        cast = {id(each) for part in self.modules if compute_dtype(part) for each in (part._parameters, part._buffers)}
        triples = zip(self._holders, self.tensors, self._current(), strict=True)
        return all(id(holder) in cast or old.is_set_to(new) for holder, old, new in triples)

    def is_current(self) -> bool:
        if not self.has_same_attributes():
            return False
        if self.obstacle:
            return self._find_obstacle() == self.obstacle
        if not self.has_same_tensors():
            return False
        if self._epoch == stamps.epoch and all(map(stamps.is_marked, self.tensors)):
            return True
        if list(map(stamps.stamp, self.tensors)) != self.stamps:
            return False
        self._epoch = stamps.epoch
        return True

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

    def _current(self) -> list[torch.Tensor]:
        return list(map(operator.getitem, self._holders, self._keys))

    def _add_module(self, module: torch.nn.Module, is_root: bool) -> None:
        attributes = vars(module)
        ignored = {name for name, value in attributes.items() if isinstance(value, Hook)} | _BOOKKEEPING
        # The root's own hooks run outside its forward.
        ignored |= {"forward", "_forward_hooks", "_forward_pre_hooks"} if is_root else derived_attributes(module)
        self._settings.append({k: v for k, v in self._save(attributes, ignored).items() if k not in ignored})
        for name, value in attributes.items():
            if name not in ignored and name not in _IDLE_CONTAINERS:
                self._add(value)

    def _add(self, value: Any, is_in_object: bool = False) -> None:
        """Of the objects within objects it opens only records. Others, such as a trainer's, lead all over a program."""
        if value is None or isinstance(value, int | float | str) or id(value) in self._seen:
            return
        if isinstance(value, torch.nn.Module):  # One that is not registered.
            self._seen.add(id(value))
            self._add_module(value, False)
        elif isinstance(value, _CONTAINERS):
            if is_in_object and len(value) > _MOST_ITEMS:
                return
            self._seen.add(id(value))
            self._settings.append(self._save(value))
            for item in value.values() if isinstance(value, dict) else value:
                self._add(item, is_in_object)
        elif _has_attributes(value) and (not is_in_object or _is_record(value)):
            self._add(vars(value), True)

    def _save(self, container: Any, unread: Collection[str] = ()) -> Any:
        if not container:
            self._empty.append(container)
            return None
        is_dict = isinstance(container, dict)
        saved: Any = next((kind for kind in (dict, set, deque) if isinstance(container, kind)), list)(container)
        for key, value in container.items() if is_dict else enumerate(() if type(saved) is set else container):
            if isinstance(value, np.ndarray):
                saved[key] = _ArrayValues(value)
            elif isinstance(value, torch.Tensor):
                saved[key] = _ANY_TENSOR
                if key not in unread:
                    self._holders.append(container)
                    self._keys.append(key)
        if not isinstance(container, tuple):
            self._containers.append(container)
            self._contents.append(saved)
        return saved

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
        return self.has_modules_of(other) and _are_equal(self._description, other._description)
