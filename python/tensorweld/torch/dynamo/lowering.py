"""The steps before conversion, for programs that take them by hand."""

from __future__ import annotations

from typing import Any

from tensorweld._pytorch.decompose import core_decompositions


def get_decompositions(*args: Any, **kwargs: Any) -> dict[Any, Any]:
    """For `ExportedProgram.run_decompositions`: those of the operators that are not translated directly."""
    return dict(core_decompositions())


def pre_export_lowering(graph: Any, *args: Any, **kwargs: Any) -> Any:
    """Gives the graph back, since all rewriting happens in the compiler."""
    return graph


post_lowering = pre_export_lowering
