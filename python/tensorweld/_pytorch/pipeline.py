"""From a PyTorch model to an engine."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils._sympy.value_ranges import ValueRanges

from tensorweld import _core
from tensorweld._engine import Engine
from tensorweld._pytorch import decompose
from tensorweld._pytorch.build import build_engine, build_options
from tensorweld._pytorch.convention import Convention
from tensorweld._pytorch.export import example_values, export, restore_guards
from tensorweld._pytorch.handover import Handover
from tensorweld._pytorch.partition import Partition
from tensorweld._pytorch.partitioned_engine import PartitionedEngine
from tensorweld._pytorch.sizes import as_line, example_of, sizes_in
from tensorweld._pytorch.traced import Traced

# How `Size::value` refuses a size that varies. The size follows.
_NEEDS_CONSTANT = "known at compile time, got"


@dataclass(frozen=True)
class Options:
    backend: str = "auto"
    device: Any = None
    require_full_compilation: bool = False
    left_to_pytorch: Collection[str] = ()  # Operators, named as in "aten.add.Tensor".
    rewrite: Callable[[Traced], Traced] | None = None  # A last change to the graph.

    @property
    def allows_fallback(self) -> bool:
        return self.backend in ("auto", "fastest") and not self.require_full_compilation

    def for_build(self, traced: Traced) -> _core.BuildOptions:
        return build_options(self.backend, self.device, traced.home)


def capture(
    model: Any, inputs: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any
) -> tuple[ExportedProgram, Convention]:
    if isinstance(model, ExportedProgram):
        if dynamic_shapes is not None:
            raise _core.Error("an exported program has its shapes already; give dynamic_shapes to torch.export.export")
        restore_guards(model)
        return model, Convention(model, None)
    if not isinstance(model, torch.nn.Module):
        raise _core.Error(f"expected a torch.nn.Module or an ExportedProgram, got {type(model).__name__}")
    program = export(model, inputs, kwargs, dynamic_shapes)
    if dynamic_shapes is True:
        _fix_needed_sizes(program)
    return program, Convention(program, inspect.signature(model.forward))


def _fix_needed_sizes(program: ExportedProgram) -> None:
    """Narrows to the example's value each size that an operator cannot let vary, such as attention's head size."""
    sizes = [size for value in example_values(program) for size in sizes_in(value)]
    varying = {str(line.symbol): (line.symbol, example_of(size, line)) for size in sizes if (line := as_line(size))}
    while True:
        reasons = [refusal.reason for refusal in Handover(Traced.of(program)).refusals]
        needed = {word for reason in reasons for word in re.findall(r"\w+", reason.partition(_NEEDS_CONSTANT)[2])}
        if not needed & varying.keys():
            return
        for symbol, example in map(varying.pop, needed & varying.keys()):
            program.range_constraints[symbol] = ValueRanges(example, example)


class Compilation:
    """A program that PyTorch need not trace again, from which engines are built."""

    def __init__(self, program: ExportedProgram, convention: Convention, options: Options) -> None:
        self._convention, self._options = convention, options
        whole = None if options.left_to_pytorch else decompose.translate(program)
        if whole and not options.allows_fallback:
            decompose.refuse(whole)
        self._is_whole = whole is not None and not whole.refusals
        traced = whole.traced if whole and self._is_whole else decompose.functionalize(program, options.left_to_pytorch)
        self.traced = options.rewrite(traced) if options.rewrite else traced
        # Building uses a translation up, so this one serves only the first engine.
        self._unused = whole if whole and whole.traced is self.traced else None

    def partition(self) -> Partition | None:
        """How the program is split, unless it is compiled whole."""
        return None if self._is_whole else Partition(self.traced, self._options.left_to_pytorch)

    def build(self, weights: Mapping[str, torch.Tensor] | None = None) -> Engine:
        """An engine with the program's weights, or with others of the same names and types."""
        traced, unused, self._unused = self.traced, self._unused, None
        if weights is not None:
            traced, unused = replace(traced, stored={i: weights[traced.names[i]] for i in traced.stored}), None
        options = self._options.for_build(traced)
        if self._is_whole:
            handover = unused or Handover(traced)
            decompose.refuse(handover)
            return build_engine(handover, self._convention, options)
        partition = Partition(traced, self._options.left_to_pytorch)
        partition.announce(self._options.allows_fallback)
        return PartitionedEngine(partition, self._convention, options)
