"""What the containers and objects within a module hold at one moment."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import functools
import inspect
import logging
import operator
import threading
from collections import deque
from collections.abc import Collection, Container, Iterator, Mapping
from enum import Enum
from types import MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from tensorweld._accelerate.hooks import Hook
from tensorweld._pytorch.assignments import derived_attributes
from tensorweld._pytorch.export import TRACING

# Attributes that libraries set from call to call, and on which no forward depends.
_BOOKKEEPING = {"_hf_hook", "_old_forward", "_previous_max_cache_length", "generation_config"}
_IDLE_CONTAINERS = vars(torch.nn.Module()).keys() - {
    *("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
}
# A longer container within an object, such as a tokenizer's vocabulary, is not worth comparing at every call.
_MOST_ITEMS = 4096
_CONTAINERS = (dict, list, set, tuple, deque)
_IMMUTABLE_TYPE = 1 << 8  # Among a class's flags.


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


class _Slots(Mapping[str, Any]):
    """What `vars` is for other objects."""

    def __init__(self, owner: Any) -> None:
        kinds = (kind for kind in reversed(type(owner).__mro__) if "__slots__" in vars(kind))
        self._owner = owner
        self._slots = {k: v for kind in kinds for k, v in vars(kind).items() if type(v) is MemberDescriptorType}

    def __getitem__(self, name: str) -> Any:
        try:
            return self._slots[name].__get__(self._owner)
        except AttributeError:
            return None

    def __iter__(self) -> Iterator[str]:
        return iter(self._slots)

    def __len__(self) -> int:
        return len(self._slots)

    def __eq__(self, saved: object) -> bool:
        return saved == {name: self[name] for name in self._slots}


def _attributes(value: Any) -> list[Mapping[str, Any]]:
    # A logger that is used leads to all others, which come and go.
    if isinstance(value, torch.Tensor | Enum | type | ModuleType | Hook | logging.Logger) or inspect.isroutine(value):
        return []
    named, slots = getattr(value, "__dict__", None), _Slots(value)
    return [*([named] if type(named) is dict else []), *([slots] if slots else [])]


def _is_always_opened(value: Any) -> bool:
    """Whether its purpose is to hold settings, or its use cannot be noticed and remembered."""
    kind = type(value)
    is_record = (
        isinstance(value, argparse.Namespace) or dataclasses.is_dataclass(kind) or kind.__name__.endswith("Config")
    )
    return is_record or bool(kind.__flags__ & _IMMUTABLE_TYPE) or not kind.__weakrefoffset__


def are_equal(saved: Any, other: Any) -> bool:
    try:
        return bool(saved == other)
    except (RuntimeError, ValueError):  # An array has taken the place of another value.
        return False


class Snapshot:
    """It is checked at every call, so each check is a few passes over lists that never leave C.

    Objects within objects can lead all over a program, as a trainer's do. So it opens only those whose ids are in
    `opened`, and lists the others in `closed`.
    """

    def __init__(self, opened: Container[int], seen: Collection[int]) -> None:
        self.tensors: list[torch.Tensor] = []
        self.closed: dict[int, Any] = {}
        self._opened, self._seen = opened, set(seen)
        self._containers: list[Any] = []
        self._contents: list[Any] = []  # Of each container, with _ANY_TENSOR for its tensors.
        self._empty: list[Any] = []
        self._holders: list[Any] = []  # Each tensor is `holder[key]`.
        self._keys: list[Any] = []
        self._settings: list[Any] = []

    def has_same_attributes(self) -> bool:
        return not any(self._empty) and are_equal(self._contents, self._containers)

    def has_same_tensors(self) -> bool:
        """Whatever their values. The attributes must be the same."""
        return all(map(torch.Tensor.is_set_to, self.tensors, self._current()))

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
        if value is None or isinstance(value, int | float | str) or id(value) in self._seen:
            return
        if isinstance(value, torch.nn.Module):  # One that is not registered.
            self._seen.add(id(value))
            self._add_module(value, False)
        elif isinstance(value, _CONTAINERS):
            self._add_container(value, is_in_object)
        elif isinstance(value, MethodType):
            self._add(value.__self__, True)
        elif isinstance(value, functools.partial):
            for part in value.func, value.args, value.keywords:
                self._add(part, True)
        elif _attributes(value):
            if not is_in_object or id(value) in self._opened or _is_always_opened(value):
                self._open(value)
            else:
                self.closed[id(value)] = value

    def _open(self, value: Any) -> None:
        self._seen.add(id(value))
        self.closed.pop(id(value), None)
        for attributes in _attributes(value):
            self._add_container(attributes, True)

    def _add_container(self, container: Any, is_in_object: bool) -> None:
        if is_in_object and len(container) > _MOST_ITEMS:
            return
        self._seen.add(id(container))
        self._settings.append(self._save(container))
        for item in container.values() if isinstance(container, Mapping) else container:
            self._add(item, is_in_object)

    def _save(self, container: Any, unread: Collection[str] = ()) -> Any:
        if not container:
            self._empty.append(container)
            return None
        is_dict = isinstance(container, Mapping)
        kind: Any = dict if is_dict else next((kind for kind in (set, deque) if isinstance(container, kind)), list)
        saved = kind(container)
        for key, value in container.items() if is_dict else enumerate(() if type(saved) is set else container):
            if isinstance(value, np.ndarray):
                saved[key] = _ArrayValues(value)
            elif isinstance(value, torch.Tensor):
                saved[key] = _ANY_TENSOR
                if key not in unread:
                    self._holders.append(container)
                    self._keys.append(key)
                    self.tensors.append(value.detach())
        if not isinstance(container, tuple):
            self._containers.append(container)
            self._contents.append(saved)
        return saved


class Reads(Snapshot):
    """The objects that another snapshot left closed and that a call uses, each as it was before that."""

    def __init__(self, other: Snapshot) -> None:
        super().__init__(other._opened, other._seen if other.closed else ())
        self.closed = dict(other.closed)
        self.objects: dict[int, Any] = {}
        self._thread: int | None = None  # Whose uses count.
        self._kinds: set[type] = set()
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Reads:
        if self.closed:
            self._undo.enter_context(TRACING)  # Another thread may want to change the same classes.
            self._listen()
        return self

    def __exit__(self, *_: Any) -> None:
        self._undo.close()

    def _listen(self) -> None:
        """Changing their classes for a while leaves the objects what they are, as a proxy would not."""
        for kind in set(map(type, self.closed.values())) - self._kinds:
            self._kinds.add(kind)
            for name in "__getattribute__", "__setattr__":
                if name in vars(kind):
                    self._undo.callback(type.__setattr__, kind, name, vars(kind)[name])
                else:
                    self._undo.callback(type.__delattr__, kind, name)
                type.__setattr__(kind, name, self._noting(getattr(kind, name)))
        self._thread = threading.get_ident()

    def _noting(self, access: Any) -> Any:
        def method(value: Any, name: str, *rest: Any) -> Any:
            if id(value) in self.closed and name != "__class__" and self._thread == threading.get_ident():
                self._thread, self.objects[id(value)] = None, value
                self._open(value)
                self._listen()
            return access(value, name, *rest)

        return method
