"""Views inside the compiler, for tests. Nothing here is public."""

from __future__ import annotations

from typing import Any

from tensorweld import _core
from tensorweld._engine import Engine
from tensorweld._pytorch.build import build
from tensorweld._pytorch.capture import capture


def optimized_graph(model: Any, inputs: Any, dynamic_shapes: Any = None) -> str:
    """The graph that a back end is given, as text."""
    return capture(model, inputs, None, dynamic_shapes).translation.optimized()


def lower(
    model: Any, inputs: Any, capability: int, *, binaries: bool = False, dynamic_shapes: Any = None
) -> _core.CudaProgram:
    """The steps and kernels for a typical GPU of `capability` (90 for 9.0), with cubins if asked. It needs no GPU."""
    return capture(model, inputs, None, dynamic_shapes).translation.lower(capability, binaries)


def compile_for(model: Any, inputs: Any, capability: int | None, *, dynamic_shapes: Any = None) -> Engine:
    """An engine on this machine's GPU with the kernels that an older one would get."""
    return build(capture(model, inputs, None, dynamic_shapes), "cuda", None, capability)
