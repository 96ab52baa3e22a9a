"""From a PyTorch model to a translated graph."""

from __future__ import annotations

import contextlib
import inspect
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from tensorweld import _core
from tensorweld._pytorch.convention import Convention
from tensorweld._pytorch.handover import Handover, Source, operator_name
from tensorweld._pytorch.tensors import from_array

# A decomposition may give operators that need another.
_DECOMPOSITION_ROUNDS = 3


@dataclass
class Captured:
    translation: _core.Translation
    convention: Convention
    sources: list[Source]
    output_orders: list[list[int]]
    conditions: list[_core.Condition]


def capture(model: Any, inputs: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any) -> Captured:
    if isinstance(model, ExportedProgram):
        if dynamic_shapes is not None:
            raise _core.Error("an exported program has its shapes already; give dynamic_shapes to torch.export.export")
        exported, signature = model, None
    elif isinstance(model, torch.nn.Module):
        exported, signature = _export(model, inputs, kwargs, dynamic_shapes), inspect.signature(model.forward)
    else:
        raise _core.Error(f"expected a torch.nn.Module or an ExportedProgram, got {type(model).__name__}")
    convention = Convention(exported, signature)
    handover = _translate(exported)
    return Captured(
        handover.translation, convention, handover.sources, handover.output_orders, handover.sizes.conditions()
    )


def _examples(model: torch.nn.Module, inputs: Any, kwargs: Mapping[str, Any] | None) -> Any:
    """The example as positional and keyword arguments, with a torch tensor of its own for each array."""
    if inputs is None and kwargs is None:
        raise _core.Error("expected example inputs for a torch.nn.Module, got none")
    if isinstance(inputs, Mapping) and kwargs is None:
        inputs, kwargs = (), inputs
    args = tuple(inputs) if isinstance(inputs, tuple | list) else () if inputs is None else (inputs,)
    home = next((parameter.device for parameter in model.parameters()), None)

    def separate(value: Any) -> Any:
        # Export would take one tensor given twice for one input.
        if isinstance(value, torch.Tensor):
            return value.detach()
        return from_array(value, "example").to(home) if isinstance(value, np.ndarray) else value

    return pytree.tree_map(separate, (args, dict(kwargs or {})))


class _LstmStateShapes(torch.overrides.TorchFunctionMode):
    """PyTorch's tracing gives an LSTM's final states an axis that they lack when it is run eagerly."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function is not torch.lstm or not isinstance(args[1], tuple | list):
            return result
        return result[0], *(final.reshape(first.shape) for final, first in zip(result[1:], args[1], strict=True))


def _export(
    model: torch.nn.Module, inputs: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any
) -> ExportedProgram:
    args, keywords = _examples(model, inputs, kwargs)
    has_lstm = any(isinstance(module, torch.nn.LSTM) for module in model.modules())
    try:
        with torch.no_grad(), _LstmStateShapes() if has_lstm else contextlib.nullcontext():
            return torch.export.export(model, args, keywords, dynamic_shapes=dynamic_shapes, strict=False)
    except Exception as error:
        raise _core.Error(f"torch.export could not capture {type(model).__name__}: {error}") from error


@contextlib.contextmanager
def _idle_dropout_as_alias(exported: ExportedProgram) -> Iterator[None]:
    """PyTorch traces an idle dropout as a copy. Run eagerly it returns its argument, which later writes then change."""
    nodes = exported.graph.find_nodes(op="call_function", target=torch.ops.aten.dropout.default)
    idle = {node: node.args for node in nodes if not node.args[2] or node.args[1] == 0}
    for node in idle:
        node.target, node.args = torch.ops.aten.alias.default, node.args[:1]
    try:
        yield
    finally:
        for node, args in idle.items():
            node.target, node.args = torch.ops.aten.dropout.default, args


def _translate(exported: ExportedProgram) -> Handover:
    """Tries the program as it is, since having PyTorch trace it again takes several times as long as the export."""
    handover = Handover(exported)
    retrace = handover.needs_retracing or any(torch.is_autocast_enabled(kind) for kind in ("cpu", "cuda"))
    table: dict[Any, Any] = {}
    for _ in range(_DECOMPOSITION_ROUNDS):
        further = _decompositions(handover, table)
        if not further and not retrace:
            break
        table |= further
        try:
            with torch.no_grad(), _idle_dropout_as_alias(exported), warnings.catch_warnings():
                warnings.simplefilter("ignore", FutureWarning)  # PyTorch's own use of what it has deprecated.
                decomposed = exported.run_decompositions(dict(table))
        except Exception as error:
            raise _core.Error(_describe(handover) or f"PyTorch could not functionalise the model: {error}") from error
        handover, retrace = Handover(decomposed), False
    if handover.refusals:
        raise _core.Error(_describe(handover))
    return handover


def _decompositions(handover: Handover, applied: Mapping[Any, Any]) -> dict[Any, Any]:
    """PyTorch's decompositions that may help with what was refused, and have not been applied."""
    refused = {handover.targets.get(name) for name, _, _ in handover.refusals if not _core.is_supported(name)}
    if not refused:
        return {}
    core = torch.export.default_decompositions()
    table = {op: rule for op, rule in core.items() if not _core.is_supported(operator_name(op))}
    table |= {op: rule for op, rule in torch._decomp.decomposition_table.items() if op in refused and op not in table}
    return {op: rule for op, rule in table.items() if op not in applied}


def _describe(handover: Handover) -> str:
    """Every refused operator, one a line."""
    layers = defaultdict(list)
    for name, layer, reason in handover.refusals:
        layers[str(handover.targets.get(name, name)), reason].append(layer)
    lines = [
        f"  {name} in '{where[0]}'{f' and {len(where) - 1} more' if len(where) > 1 else ''}: {reason}"
        for (name, reason), where in layers.items()
    ]
    return "\n".join(["cannot compile these operators:", *lines]) if lines else ""
