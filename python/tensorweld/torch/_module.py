"""What compiling gives."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from tensorweld._core import Error
from tensorweld._pytorch.build import Weights
from tensorweld._pytorch.convention import Convention
from tensorweld._pytorch.pipeline import Compilation
from tensorweld._pytorch.tensors import identity
from tensorweld._pytorch.traced import weights_of
from tensorweld.torch import logging
from tensorweld.torch._settings import Settings


def _convert(
    weights: Mapping[str, torch.Tensor], convert: Callable[[str, torch.Tensor], torch.Tensor]
) -> dict[str, torch.Tensor]:
    """Converts each weight. Tied ones stay tied."""
    done: dict[Any, torch.Tensor] = {}
    for name, weight in weights.items():
        if identity(weight) not in done:
            done[identity(weight)] = convert(name, weight.detach())
    return {name: done[identity(weight)] for name, weight in weights.items()}


class CompiledModule(torch.nn.Module):
    """A module that calls `engine`. It keeps a copy of the engine's weights in host memory, for saving."""

    def __init__(self, program: ExportedProgram, convention: Convention, settings: Settings) -> None:
        super().__init__()
        self.settings, self._program = settings, program
        self._compilation = Compilation(program, convention, settings.options())
        self._devices = {name: weight.device for name, weight in weights_of(program).items()}
        self._build(None)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.engine(*args, **kwargs)

    def refit(self, weights: Mapping[str, torch.Tensor]) -> None:
        """Gives the engine other weights. Each call, on any thread, sees all of the old ones or all of the new."""
        if weights.keys() != self._weights.keys():
            missing, extra = (
                sorted(self._weights.keys() - weights.keys()),
                sorted(weights.keys() - self._weights.keys()),
            )
            raise Error(f"expected the weights of the compiled model, but {missing} are missing and {extra} are new")
        for name, old in self._weights.items():
            new = weights[name]
            if (new.dtype, new.shape) != (old.dtype, old.shape):
                raise Error(
                    f"weight '{name}': expected {old.dtype} {list(old.shape)}, got {new.dtype} {list(new.shape)}"
                )
        first: dict[Any, str] = {}
        for name, old in self._weights.items():
            twin = first.setdefault(identity(old), name)
            if identity(weights[name]) != identity(weights[twin]) and not torch.equal(weights[name], weights[twin]):
                raise Error(f"the weights '{twin}' and '{name}' were tied and now differ; compile the model again")
        tied = self._on_devices({name: weights[first[identity(old)]] for name, old in self._weights.items()})
        if self._shares_engine or not self.engine._refit(Weights(tied)):
            return self._build(tied)
        with torch.inference_mode():  # The copies may have been made in that mode.
            for name in first.values():
                self._weights[name].copy_(tied[name])

    def __copy__(self) -> CompiledModule:
        """The two share an engine until either is refitted."""
        self._shares_engine = True
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def _refitted(self, weights: Mapping[str, torch.Tensor]) -> CompiledModule:
        """A copy with other weights, and so with an engine of its own."""
        was_shared = self._shares_engine
        try:
            other = copy.copy(self)
            other.refit(weights)
        finally:
            self._shares_engine = was_shared
        return other

    def exported_program(self) -> ExportedProgram:
        """The source program, with the engine's weights."""
        program, weights = self._program, _convert(self._weights, lambda n, x: x.to(self._devices[n], copy=True))
        for name in program.graph_signature.parameters:
            weights[name] = torch.nn.Parameter(weights[name], requires_grad=False)
        return ExportedProgram(
            program.graph_module,
            program.graph,
            program.graph_signature,
            {name: weights[name] for name in program.state_dict},
            program.range_constraints,
            program.module_call_graph,
            program.example_inputs,
            {name: weights[name] for name in program.constants},
            verifiers=program.verifiers,
        )

    def _on_devices(self, weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return _convert(weights, lambda name, weight: weight.to(self._devices[name]))

    def _build(self, weights: Mapping[str, torch.Tensor] | None) -> None:
        with logging._warnings_at_level():
            self.engine = self._compilation.build(Weights(weights) if weights else None)
        self._shares_engine = False
        self._weights = _convert(weights or weights_of(self._program), lambda _, weight: weight.to("cpu", copy=True))
        logging._LOGGER.info("%s", self.engine.report())
