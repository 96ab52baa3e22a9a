"""Compiling exported programs, and changing their weights."""

from __future__ import annotations

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from tensorweld._core import Error
from tensorweld._pytorch.traced import weights_of
from tensorweld.torch._archive import LoadedProgram, with_settings
from tensorweld.torch._archive import load as load_cross_compiled_exported_program
from tensorweld.torch._compile import compile_program as compile
from tensorweld.torch._compile import convert_method_to_trt_engine as convert_exported_program_to_serialized_trt_engine
from tensorweld.torch._compile import cross_compile_for_windows, trace
from tensorweld.torch._input import examples
from tensorweld.torch._module import CompiledModule
from tensorweld.torch._settings import Settings as CompilationSettings
from tensorweld.torch.dynamo import conversion, lowering, utils
from tensorweld.torch.dynamo._debugger import Debugger

__all__ = [
    "CompilationSettings", "Debugger", "compile", "conversion", "convert_exported_program_to_serialized_trt_engine",
    "cross_compile_for_windows", "export", "load_cross_compiled_exported_program", "lowering", "refit_module_weights",
    "trace", "utils",
]  # fmt: skip

# Wide enough for products in 16 bits, and far below the error of wrong weights.
_VERIFICATION_TOLERANCE = 0.05


def export(gm: CompiledModule, *args: Any, **kwargs: Any) -> ExportedProgram:
    """The exported program of a compiled module. Its `module()` is compiled too."""
    return with_settings(gm.exported_program(), gm.settings)


def refit_module_weights(
    compiled_module: CompiledModule | LoadedProgram,
    new_weight_module: ExportedProgram,
    arg_inputs: Any = None,
    kwarg_inputs: dict[str, Any] | None = None,
    verify_output: bool = False,
    use_weight_map_cache: bool = True,
    in_place: bool = False,
) -> CompiledModule:
    """The compiled module with the weights of another export of the same model, whose input shapes may differ."""
    if not isinstance(new_weight_module, ExportedProgram):
        raise Error(f"expected the new weights as an ExportedProgram, got {type(new_weight_module).__name__}")
    weights = weights_of(new_weight_module)
    if isinstance(compiled_module, LoadedProgram) and not in_place:
        compiled_module, in_place = compiled_module.module(), True
    if not isinstance(compiled_module, CompiledModule):
        raise Error(f"expected what compile() gave, or what load() gave without in_place, got {type(compiled_module)}")
    if in_place:
        compiled_module.refit(weights)
    module = compiled_module if in_place else compiled_module._refitted(weights)
    if verify_output:
        _verify(module, new_weight_module, arg_inputs, kwarg_inputs)
    return module


@torch.no_grad()
def _verify(module: CompiledModule, program: ExportedProgram, args: Any, kwargs: dict[str, Any] | None) -> None:
    if args is None and kwargs is None:
        args, kwargs = program.example_inputs
    home = next((weight.device for weight in weights_of(program).values()), torch.device("cpu"))
    args, kwargs, _ = examples(args, None, kwargs, home)
    results = (pytree.tree_leaves(each(*args, **kwargs)) for each in (module, program.module()))
    for index, (ours, theirs) in enumerate(zip(*results, strict=True)):
        if isinstance(ours, torch.Tensor):
            ours, theirs = ours.double().nan_to_num(0, 0, 0), theirs.double().nan_to_num(0, 0, 0)
            if (ours - theirs).norm() > _VERIFICATION_TOLERANCE * theirs.norm():
                raise Error(f"output {index} differs from the new program's, so more than weights changed; compile it")
