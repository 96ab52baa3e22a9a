"""The ways of compiling."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch.export import ExportedProgram

from tensorweld._core import Error
from tensorweld._pytorch.backend import compile_graph
from tensorweld._pytorch.convention import Convention
from tensorweld._pytorch.export import export
from tensorweld._pytorch.pipeline import Compilation, capture
from tensorweld._pytorch.refusals import describe
from tensorweld._pytorch.traced import weights_of
from tensorweld.torch._input import examples
from tensorweld.torch._module import CompiledModule
from tensorweld.torch._settings import Settings, check_names

_EAGER_IRS = ("default", "dynamo", "ts", "torchscript", "fx")


def compile(
    module: Any,
    ir: str = "default",
    inputs: Any = None,
    arg_inputs: Any = None,
    kwarg_inputs: Mapping[str, Any] | None = None,
    enabled_precisions: Any = None,
    *,
    strict: bool = False,
    dynamic_shapes: Any = None,
    input_signature: Any = None,
    **settings: Any,
) -> Any:
    """Compiles a module, a TorchScript module or an exported program. Inputs are tensors or `Input`s.

    `ir="torch_compile"` compiles at the first call. Every other `ir` compiles now and gives a `CompiledModule`.
    """
    inputs = input_signature if inputs is None else inputs
    settings["enabled_precisions"] = enabled_precisions
    check_names({name: value for name, value in settings.items() if (ir, name) != ("torch_compile", "freeze")})
    if ir == "torch_compile":
        return torch.compile(module, backend=backend, dynamic=False, options=settings)
    if ir not in _EAGER_IRS:
        raise ValueError(f"expected ir to be one of {', '.join(_EAGER_IRS)} or torch_compile, got {ir!r}")
    if isinstance(module, ExportedProgram):
        return compile_program(module, **settings)
    program = trace(
        module, inputs, arg_inputs=arg_inputs, kwarg_inputs=kwarg_inputs, strict=strict, dynamic_shapes=dynamic_shapes
    )
    signature = None if isinstance(module, torch.jit.ScriptModule) else inspect.signature(module.forward)
    return _finish(program, Convention(program, signature), settings)


def trace(
    mod: Any,
    inputs: Any = None,
    *,
    arg_inputs: Any = None,
    kwarg_inputs: Mapping[str, Any] | None = None,
    strict: bool = False,
    dynamic_shapes: Any = None,
    **settings: Any,
) -> ExportedProgram:
    """Exports a module with the ranges that its `Input`s give."""
    if not isinstance(mod, torch.nn.Module):
        raise Error(f"expected a torch.nn.Module or an ExportedProgram, got {type(mod).__name__}")
    check_names(settings)
    stored = next((tensor.device for tensor in (*mod.parameters(), *mod.buffers())), None)
    home = stored or torch.device("cuda" if torch.cuda.is_available() else "cpu")
    args, kwargs, ranges = examples(inputs, arg_inputs, kwarg_inputs, home)
    if not isinstance(mod, torch.jit.ScriptModule):
        return export(mod, args, kwargs, dynamic_shapes or ranges, strict)
    if dynamic_shapes or ranges:
        raise Error("PyTorch converts TorchScript only at fixed shapes; compile the original torch.nn.Module")
    from torch._export.converter import TS2EPConverter

    try:
        return TS2EPConverter(mod, args, kwargs).convert()
    except Exception as error:
        raise Error(
            f"PyTorch could not convert the TorchScript; compile the original module instead: {error}"
        ) from error


def compile_program(
    exported_program: ExportedProgram,
    inputs: Any = None,
    *,
    arg_inputs: Any = None,
    kwarg_inputs: Any = None,
    **settings: Any,
) -> Any:
    """Compiles an exported program. It has its shapes and ranges already, so inputs are not needed."""
    if not isinstance(exported_program, ExportedProgram):
        raise Error(f"expected an ExportedProgram, got {type(exported_program).__name__}; dynamo.trace makes one")
    return _finish(*capture(exported_program, None, None, None), settings)


def backend(
    graph: torch.fx.GraphModule,
    example: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """The back end of `torch.compile` that takes Torch-TensorRT's settings, and `freeze`, as its options."""
    given = dict(options or {})
    freeze = given.pop("freeze", False)
    settings = Settings.parse(given)
    return graph.forward if given.get("dryrun") else compile_graph(graph, example, settings.options(), freeze)


def convert_method_to_trt_engine(*args: Any, **kwargs: Any) -> NoReturn:
    raise Error("tensorweld makes no TensorRT engine; use compile(), then save() and load()")


def cross_compile_for_windows(*args: Any, **kwargs: Any) -> NoReturn:
    raise Error("there is no need to cross-compile: use compile() and save(), whose archive loads on any system")


def _finish(program: ExportedProgram, convention: Convention, given: Mapping[str, Any]) -> torch.nn.Module:
    settings = Settings.parse(given)
    if destination := given.get("dryrun"):
        report = _coverage(Compilation(program, convention, settings.options()))
        print(report)
        if isinstance(destination, str):
            Path(destination).write_text(report + "\n", encoding="utf-8")
        return program.module()
    module = CompiledModule(program, convention, settings)
    if given.get("offload_module_to_cpu"):
        for weight in weights_of(program).values():
            weight.data = weight.data.cpu()
    return module


def _coverage(compilation: Compilation) -> str:
    partition = compilation.partition()
    if partition is None or not partition.refusals:
        return "Every operator can be compiled"
    return describe(f"Compiled parts: {len(partition.parts)}. Left to PyTorch:", partition.refusals)
