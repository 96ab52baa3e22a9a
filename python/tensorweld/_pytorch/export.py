"""From a module and an example of its arguments to an exported program."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.export import Dim, ExportedProgram, ShapesCollection, _trace
from torch.export.graph_signature import InputKind
from torch.fx import _lazy_graph_module
from torch.fx.experimental import proxy_tensor
from torch.utils import _pytree as pytree

from tensorweld._core import Error
from tensorweld._pytorch import assignments
from tensorweld._pytorch.sizes import sizes_in
from tensorweld._pytorch.tensors import from_array

Example = tuple[tuple[Any, ...], dict[str, Any]]
# torch.export keeps its state in globals.
TRACING = threading.RLock()


def export(
    model: torch.nn.Module, inputs: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any, strict: bool = False
) -> ExportedProgram:
    example = _example(model, inputs, kwargs)
    if dynamic_shapes is True:
        return _export_all_varying(model, example, strict)
    if not dynamic_shapes:
        return _export(model, example, None, strict)
    try:
        if isinstance(dynamic_shapes, ShapesCollection):
            dynamic_shapes = dynamic_shapes.dynamic_shapes(model, as_arguments(inputs, kwargs)[0], dict(kwargs or {}))
        arguments = inspect.signature(model.forward).bind(*example[0], **example[1]).arguments
    except (TypeError, ValueError) as error:
        raise Error(f"the example does not fit {type(model).__name__}.forward: {error}") from error
    shapes = {id(tensor): _traceable_shape(tensor, axes) for tensor, axes in _pair(arguments, dynamic_shapes)}
    return _export(model, _resized(example, shapes), dynamic_shapes, strict)


@contextlib.contextmanager
def sparing(sizes_vary: bool) -> Iterator[None]:
    """Spares a trace what only a program that is handed to the user needs, which is a third of its time."""
    changes: list[tuple[Any, str, Any]] = [
        (torch.fx.proxy.TracerBase, "record_stack_traces", property(lambda _: False, lambda *_: None)),
        (proxy_tensor, "_extract_tensor_metadata", lambda *_: None),  # A second description of each tensor.
        (_lazy_graph_module, "_use_lazy_graph_module_flag", True),  # Python source after each pass.
    ]
    if sizes_vary:  # An entry then costs more to read than to work out.
        changes.append((torch._dynamo.config, "fake_tensor_cache_enabled", False))
    with TRACING, contextlib.ExitStack() as undo:
        # A trace that fails prints its whole graph so far, which would bury the error or warning that follows.
        vars(_trace)["print"] = lambda *_, **__: None
        undo.callback(vars(_trace).pop, "print", None)
        for module, name, value in changes:
            if hasattr(module, name):  # They are private.
                undo.callback(setattr, module, name, getattr(module, name))
                setattr(module, name, value)
        yield


def example_values(program: ExportedProgram) -> list[Any]:
    """The flattened arguments as the tracer saw them, with symbolic sizes."""
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return [node.meta.get("val") for node, spec in pairs if spec.kind == InputKind.USER_INPUT]


def restore_guards(program: ExportedProgram) -> None:
    """An archive keeps what tracing assumed of sizes only as Python code. Running that on symbols records it again."""
    values = example_values(program)
    if any(map(sizes_in, values)) and (check := getattr(program.module(), "_guards_fn", None)):
        check(*values)


def as_arguments(inputs: Any, kwargs: Mapping[str, Any] | None) -> Example:
    if inputs is None and kwargs is None:
        raise Error("expected example inputs for a torch.nn.Module, got none")
    if isinstance(inputs, Mapping) and kwargs is None:
        return (), dict(inputs)
    return tuple(inputs) if isinstance(inputs, tuple | list) else () if inputs is None else (inputs,), dict(
        kwargs or {}
    )


def _example(model: torch.nn.Module, inputs: Any, kwargs: Mapping[str, Any] | None) -> Example:
    """The example as positional and keyword arguments, with a torch tensor of its own for each array."""
    home = next((parameter.device for parameter in model.parameters()), None)

    def separate(value: Any) -> Any:
        # Export would take one tensor given twice for one input.
        if isinstance(value, torch.Tensor):
            return value.detach()
        return from_array(value, "example").to(home) if isinstance(value, np.ndarray) else value

    return pytree.tree_map(separate, as_arguments(inputs, kwargs))


def _pair(value: Any, spec: Any) -> Iterator[tuple[torch.Tensor, dict[int, Any]]]:
    """Each tensor with its part of `dynamic_shapes`. What does not match is left for torch.export to report."""
    if isinstance(value, torch.Tensor) and isinstance(spec, Mapping | list | tuple):
        yield value, dict(spec) if isinstance(spec, Mapping) else dict(enumerate(spec))
    elif isinstance(value, Mapping) and isinstance(spec, Mapping):
        for key in value.keys() & spec.keys():
            yield from _pair(value[key], spec[key])
    elif isinstance(value, Mapping | list | tuple) and isinstance(spec, list | tuple):
        for item, part in zip(value.values() if isinstance(value, Mapping) else value, spec, strict=False):
            yield from _pair(item, part)


def _traceable_shape(tensor: torch.Tensor, axes: Mapping[int, Any]) -> list[int]:
    """PyTorch fixes any size that is 0 or 1 in the example, so one that must vary is traced at 2."""
    shape = list(tensor.shape)
    for axis, size in enumerate(shape):
        dim = axes.get(axis)
        if isinstance(dim, Dim) or getattr(dim, "type", None) == Dim.DYNAMIC.type:
            shape[axis] = max(size, getattr(dim, "fn", int)(2))
    return shape


def _resized(example: Example, shapes: Mapping[int, list[int]]) -> Example:
    """The example with other shapes for the tensors whose ids are given. Tracing reads no values."""

    def resize(tensor: torch.Tensor) -> torch.Tensor:
        shape = shapes.get(id(tensor), list(tensor.shape))
        if shape == list(tensor.shape):
            return tensor
        return torch.empty_permuted(shape, tensor.dim_order(), dtype=tensor.dtype, device=tensor.device).zero_()

    return pytree.tree_map_only(torch.Tensor, resize, example)


def _export_all_varying(model: torch.nn.Module, example: Example, strict: bool) -> ExportedProgram:
    """Lets every size vary that the model does not fix. Of the sizes that are 1, only a batch is taken to vary."""

    def attempt(given: Example) -> ExportedProgram:
        shapes = ShapesCollection()
        for tensor in _tensors(given):
            shapes[tensor] = {axis: Dim.AUTO for axis, size in enumerate(tensor.shape) if size > 1}
        return _export(model, given, shapes, strict)

    tensors = _tensors(example)
    if tensors and len(tensors[0]) < 2:
        larger = {id(tensor): [2, *tensor.shape[1:]] for tensor in tensors if len(tensor) == len(tensors[0])}
        # The first axis is no batch if the model fails at 2 or fixes it.
        with contextlib.suppress(Error):
            program = attempt(_resized(example, larger))
            pairs = zip(tensors, _tensors(example_values(program)), strict=True)
            if all(sizes_in(traced.shape[0]) for tensor, traced in pairs if id(tensor) in larger):
                return program
    return attempt(example)


def _tensors(values: Any) -> list[torch.Tensor]:
    return [value for value in pytree.tree_leaves(values) if isinstance(value, torch.Tensor) and value.dim() > 0]


class _LstmStateShapes(torch.overrides.TorchFunctionMode):
    """PyTorch's tracing gives an LSTM's final states an axis that they lack when it is run eagerly."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function is not torch.lstm or not isinstance(args[1], tuple | list):
            return result
        return result[0], *(final.reshape(first.shape) for final, first in zip(result[1:], args[1], strict=True))


@contextlib.contextmanager
def _keeping_flat_weights(model: torch.nn.Module) -> Iterator[None]:
    """A recurrent layer lists its weights anew when tracing swaps them. Export warns of that, and 2.8 refuses it."""

    def restore(lists: dict[str, Any], layer: torch.nn.Module, *_: Any) -> None:
        vars(layer).update(lists)

    with contextlib.ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, torch.nn.RNNBase):
                lists = {name: vars(layer)[name] for name in ("_flat_weights", "_flat_weight_refs")}
                hooks.enter_context(layer.register_forward_hook(functools.partial(restore, lists)))
        yield


def _trace_once(
    model: torch.nn.Module, example: Example, dynamic_shapes: Any, is_second: bool = False
) -> tuple[ExportedProgram, list[assignments.Assignment]]:
    has_lstm = any(isinstance(module, torch.nn.LSTM) for module in model.modules())
    with (
        _keeping_flat_weights(model),
        _LstmStateShapes() if has_lstm else contextlib.nullcontext(),
        assignments.writing_buffers(model, is_second) as assigned,
    ):
        return torch.export.export(model, *example, dynamic_shapes=dynamic_shapes, strict=False), assigned


def _trace_strictly(model: torch.nn.Module, example: Example, dynamic_shapes: Any, failure: str) -> ExportedProgram:
    """Dynamo takes some models that the usual trace does not."""
    try:
        with assignments.writing_buffers_strictly(model) as assigned:
            program = torch.export.export(model, *example, dynamic_shapes=dynamic_shapes, strict=True)
    except Exception as error:
        raise Error(f"{failure}\nNor could its strict mode: {error}") from error
    assignments.refuse_state(assigned)
    return program


def _export(model: torch.nn.Module, example: Example, dynamic_shapes: Any, strict: bool) -> ExportedProgram:
    if isinstance(model, torch.jit.ScriptModule):
        raise Error("expected a module that is not TorchScript; tensorweld.torch.compile converts that")
    with TRACING, torch.no_grad():
        try:
            program, assigned = _trace_once(model, example, dynamic_shapes)
        except Exception as error:
            failure = f"torch.export could not capture {model._get_name()}: {error}"
            if strict:
                return _trace_strictly(model, example, dynamic_shapes, failure)
            raise Error(failure) from error
        state = list(assignments.state_in(program, assigned))
        if new := list(filter(assignments.begins_state, assigned)):
            # A table that is made once, or a value that is only kept, is no state.
            with contextlib.suppress(Exception), assignments.as_after_a_call(model, new):
                state += assignments.state_in(*_trace_once(model, example, None, is_second=True))
    assignments.refuse_state(state)
    return program
