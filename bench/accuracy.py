"""A result is right if it is at most twice as far from eager float32 as eager PyTorch is in the same dtype.

Under a lower precision, eager PyTorch rounds the same operands in the plainest way.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch

from bench import rounding, zoo
from bench.cases import Check

Function = Callable[..., torch.Tensor]


@dataclass
class Observed:
    outputs: list[torch.Tensor]
    caches: list[torch.Tensor]


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    if actual.shape != expected.shape:
        raise ValueError(f"expected a result of shape {tuple(expected.shape)}, got {tuple(actual.shape)}")
    return float((actual.double() - expected.double()).norm() / expected.double().norm())


def observe(model: torch.nn.Module, function: Function, trials: list[zoo.Inputs]) -> Observed:
    return Observed([function(*inputs) for inputs in trials], zoo.caches(model))


def observe_in_float32(model: torch.nn.Module, trials: list[zoo.Inputs]) -> Observed:
    exact = copy.deepcopy(model).float()
    wide = [tuple(x.float() if x.is_floating_point() else x for x in inputs) for inputs in trials]
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        return observe(exact, exact, wide)
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


class Judge:
    """Runs copies of a model before any compiler has touched it, and later holds a compiled form to their results."""

    def __init__(self, model: torch.nn.Module, example: zoo.Inputs, precision: str = "") -> None:
        self.model = model
        self.trials = zoo.unseen_inputs(model, example)
        self.initial_caches = [cache.clone() for cache in zoo.caches(model)]
        self.exact = observe_in_float32(model, self.trials)
        twin = copy.deepcopy(model)
        self.eager = observe(twin, rounding.imitate(twin, precision), self.trials)
        self.least_limit = 1e-5 if next(model.parameters()).dtype == torch.float32 else 1e-3

    def check(self, function: Function) -> list[Check]:
        for cache, initial in zip(zoo.caches(self.model), self.initial_caches, strict=True):
            cache.copy_(initial)
        actual = observe(self.model, function, self.trials)
        outputs = zip(actual.outputs, self.eager.outputs, self.exact.outputs, strict=True)
        checks = [self._compare(f"output {i}", *three) for i, three in enumerate(outputs)]
        return checks + self._check_caches(actual) if actual.caches else checks

    def _check_caches(self, actual: Observed) -> list[Check]:
        # The few rows that were written are judged apart, since the others would dilute their error.
        caches, eager, exact = (torch.stack(seen.caches) for seen in (actual, self.eager, self.exact))
        initial = torch.stack(self.initial_caches)
        written = (exact != initial).any(-1)
        return [
            self._compare("written cache rows", caches[written], eager[written], exact[written]),
            Check("other cache rows", relative_error(caches[~written], initial[~written]), 0.0),
        ]

    def _compare(self, name: str, actual: torch.Tensor, eager: torch.Tensor, exact: torch.Tensor) -> Check:
        return Check(name, relative_error(actual, exact), max(self.least_limit, 2 * relative_error(eager, exact)))
