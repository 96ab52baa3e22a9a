"""Keeps `backward` right for a call made without `torch.no_grad()`, which seldom means that gradients are wanted."""

from __future__ import annotations

import contextlib
import gc
import operator
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from tensorweld._core import Error

Tensors = Sequence[torch.Tensor]
# Has PyTorch make a call, given its inputs and weights. Gives the results, and the weights as it used them.
Again = Callable[[Tensors, Tensors], tuple[Sequence[Any], Tensors]]

_DEVICE_KINDS = ("cpu", "cuda")
_VERSION = operator.attrgetter("_version")


def autocast_state() -> Any:
    """False, or the dtype for each kind of device."""
    return torch._C._is_any_autocast_enabled() and tuple(
        torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) for kind in _DEVICE_KINDS
    )


def aliases(tensors: Tensors) -> list[torch.Tensor]:
    """A gradient for one of these leaves out other paths to its tensor, and does not run that tensor's hooks."""
    return [x.view_as(x) if x.requires_grad else x for x in tensors]


def _versions(tensors: Tensors) -> list[int]:
    try:
        return list(map(_VERSION, tensors))
    except RuntimeError:
        return [0 if x.is_inference() else x._version for x in tensors]


def _own(results: Sequence[Any]) -> tuple[Any, ...]:
    """Autograd forbids writing to a view that a function of ours has made."""
    for result in results:
        if getattr(result, "_base", None) is not None:
            return tuple([x if getattr(x, "_base", None) is None else x.detach() for x in results])
    return tuple(results)


class _Joined(torch.autograd.Function):
    """An empty tensor that depends on all weights. Their gradients reach it through `found`, by backward pass."""

    @staticmethod
    def forward(ctx: Any, *weights: torch.Tensor) -> torch.Tensor:
        ctx.found = {}
        return torch.empty(0, dtype=torch.float32, device=next((x.device for x in weights if x.requires_grad), "cpu"))

    @staticmethod
    @torch._disable_dynamo
    def backward(ctx: Any, _: torch.Tensor) -> Any:
        return tuple(ctx.found.pop(torch._C._current_graph_task_id(), [None] * len(ctx.needs_input_grad)))


class _Link:
    """Joining a call to each weight would cost more than many engines take, so calls share this."""

    def __init__(self, weights: Tensors) -> None:
        self.weights, self.tensor = weights, _Joined.apply(*weights)
        # Converting or moving a weight gives it another place in the graph, and frees its memory.
        self._memory = [weakref.ref(x.untyped_storage(), _forget_links) for x in weights if x.layout is torch.strided]

    def is_wanted(self) -> bool:
        """Whether this backward pass leads to any weight."""
        return self.tensor.requires_grad and torch._C._will_engine_execute_node(self.tensor.grad_fn)

    def add(self, gradients: Sequence[torch.Tensor | None]) -> None:
        found, task = self.tensor.grad_fn.found, torch._C._current_graph_task_id()
        pairs = zip(found.get(task, [None] * len(gradients)), gradients, strict=True)
        found[task] = [b if a is None else a if b is None else a + b for a, b in pairs]


_LINKS: dict[Recomputation, _Link] = {}


def _forget_links(*_: Any) -> None:
    _LINKS.clear()


# Autograd's graph keeps weights alive where the collector cannot see it.
gc.callbacks.append(lambda _, collection: _forget_links() if collection["generation"] == 2 else None)


class Recomputation:
    """Gives an engine's results gradients, for which PyTorch makes the call again.

    It serves calls that have no side effects, under the autocast that is ambient now, in which the same weights want
    gradients. The results at `constant` get none, and those at `shared` have memory in common.
    """

    def __init__(self, constant: Collection[int], shared: Collection[int] = ()) -> None:
        self.constant, self.shared, self.autocast = constant, shared, autocast_state()

    def call(self, run: Callable[..., Any], arguments: Any, again: Again, inputs: Tensors, weights: Tensors) -> Any:
        """What `run(*arguments)` gives, which reads `inputs` and `weights`."""
        link = _LINKS.get(self)
        if link is None or not all(map(operator.is_, weights, link.weights)):
            link = _Link(weights)
            if all(x.is_leaf for x in weights):
                _LINKS[self] = link
        return _apply_recomputed((self, run, arguments, again, link), link.tensor, *inputs)


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], _: torch.Tensor, *inputs: torch.Tensor) -> Any:
        how, run, arguments, again, link = call
        results = _own(run(*arguments))
        ctx.call = how.autocast, again, link, _versions(link.weights), len(inputs)
        ctx.materialize_grads = False
        ctx.to_save = tuple([x.clone() for x in inputs]) if any(map(torch.is_inference, inputs)) else inputs
        if how.shared:  # A write to one changes the others unseen. Saving them makes that an error in `backward`.
            ctx.to_save += tuple([results[place] for place in how.shared])
        if how.constant:
            ctx.mark_non_differentiable(*[results[place] for place in how.constant])
        return results

    @staticmethod
    @torch._disable_dynamo  # `backward` may be called within a compiled function.
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        (autocast, again, link, versions, count), is_nested = ctx.call, torch.is_grad_enabled()
        if versions != _versions(link.weights):
            raise Error("a weight or a buffer was changed in place between a compiled call and its backward pass")
        with torch.enable_grad(), contextlib.ExitStack() as ambient:
            for kind, dtype in zip(_DEVICE_KINDS, autocast or (None, None), strict=True):
                ambient.enter_context(torch.autocast(kind, dtype or None, bool(dtype), cache_enabled=False))
            inputs = aliases(ctx.saved_tensors[:count])
            results, weights = again(inputs, link.weights)
        sources = [*inputs, *(weights if link.is_wanted() else ())]
        wanted = [x for x in sources if x.requires_grad]
        pairs = [(x, g) for x, g in zip(results, gradients, strict=True) if g is not None and x.requires_grad]
        if not pairs or not wanted:
            return (None,) * (2 + count)
        ends, given = zip(*pairs, strict=True)
        found = iter(torch.autograd.grad(ends, wanted, given, create_graph=is_nested, allow_unused=True))
        every = [next(found) if x.requires_grad else None for x in sources]
        if link.is_wanted():
            link.add(every[count:])
        return None, torch.empty_like(link.tensor), *every[:count]


# `Function.apply` first looks for functorch's transforms, under which no engine is called.
_apply_recomputed = super(torch.autograd.Function, _Recomputed).apply


class Refused(torch.autograd.Function):
    """The results of an engine that has no model to make the call again."""

    @staticmethod
    def forward(ctx: Any, run: Callable[[], Sequence[Any]], *inputs: torch.Tensor) -> Any:
        return _own(run())

    @staticmethod
    def backward(ctx: Any, *_: torch.Tensor) -> Any:
        raise Error(
            "an engine gives no gradients; detach its inputs, or use tensorweld.accelerate or torch.compile, which do"
        )
