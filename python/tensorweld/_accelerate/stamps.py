"""Tells whether a tensor's values have changed, without reading them.

A version counter misses `weight.data += delta`. But PyTorch can mark a storage copy-on-write, and removes the mark when
anything asks to write to it, through whichever tensor. With no second owner of the memory, neither step copies.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch

is_marked = torch._C._is_cow_tensor  # type: ignore[attr-defined]
# Rises whenever a storage that was written is marked anew, after which its mark hides the write.
epoch = 0

_LOCK = threading.Lock()
_NUMBERS = itertools.count(1)
# For each storage, the stamp of each view of it. One that cannot be marked has a copy of the view's bytes too.
_VIEWS: weakref.WeakKeyDictionary[Any, dict[Any, tuple[int, torch.Tensor | None]]] = weakref.WeakKeyDictionary()


def stamp(tensor: torch.Tensor) -> int:
    """A number that two calls give only for the same values in the same memory."""
    global epoch
    storage, view = tensor.untyped_storage(), (tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())
    with _LOCK:
        views = _VIEWS.setdefault(storage, {})
        if not is_marked(tensor) and _mark(tensor):
            epoch += bool(views)
            views.clear()
        contents = None if is_marked(tensor) else tensor.detach().contiguous().view(-1).view(torch.uint8)
        before = views.get(view, (0, None))[1]
        if view not in views or (contents is not None and (before is None or not torch.equal(before, contents))):
            views[view] = next(_NUMBERS), None if contents is None else contents.clone()
        return views[view][0]


@contextlib.contextmanager
def only_reading(tensors: Iterable[torch.Tensor]) -> Iterator[None]:
    """Keeps the stamps of tensors whose addresses are taken, which PyTorch must assume is for writing."""
    marked = list(filter(is_marked, tensors))
    try:
        yield
    finally:
        for tensor in marked:
            _mark(tensor)


def _mark(tensor: torch.Tensor) -> bool:
    # Memory that is shared with NumPy, a file or another process can be written behind PyTorch's back.
    if not tensor.untyped_storage().resizable():
        return False
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:  # Its allocator is not a plain one, as for pinned memory.
        return False
    return True
