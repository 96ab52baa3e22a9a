"""What compiling gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from tensorweld._core import Error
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
        """Builds the engine again with other weights. Nothing is traced again, and the kernels are in the cache."""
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
        self._build(self._on_devices(weights))

    def exported_program(self) -> ExportedProgram:
        """The source program, with the engine's weights."""
        program, weights = self._program, self._on_devices(self._weights)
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
            self.engine = self._compilation.build(weights)
        self._weights = _convert(weights or weights_of(self._program), lambda _, weight: weight.to("cpu", copy=True))
        logging._LOGGER.info("%s", self.engine.report())
