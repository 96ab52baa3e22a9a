"""Torch-TensorRT's interface: `import tensorweld.torch as torch_tensorrt`."""

from typing import NamedTuple

from tensorweld.torch import dynamo, logging, runtime, ts
from tensorweld.torch._absent import distributed, executorch, fx
from tensorweld.torch._archive import load, save
from tensorweld.torch._archive import load as load_cross_compiled_exported_program
from tensorweld.torch._compile import compile, convert_method_to_trt_engine, cross_compile_for_windows
from tensorweld.torch._enums import Device, DeviceType, EngineCapability, Platform, dtype, memory_format
from tensorweld.torch._input import Input
from tensorweld.torch._module import CompiledModule
from tensorweld.torch._mutable import MutableTorchTensorRTModule
from tensorweld.torch.runtime import (
    RuntimeCache,
    RuntimeSettings,
    TorchTensorRTModule,
    enable_cudagraphs,
    enable_output_allocator,
    enable_pre_allocated_outputs,
    get_cudagraphs_mode,
    get_whole_cudagraphs_mode,
    optimization_profile,
    runtime_cache,
    runtime_config,
    set_cudagraphs_mode,
    set_dynamic_shapes_kernel_strategy,
    set_multi_device_safe_mode,
    weight_streaming,
)

# The release of Torch-TensorRT whose interface this follows, since that is what programs compare it with.
__version__ = "2.14.0"


class _Features(NamedTuple):
    torchscript_frontend: bool = True
    torch_tensorrt_runtime: bool = True
    dynamo_frontend: bool = True
    fx_frontend: bool = False
    refit: bool = True
    qdp_plugin: bool = False
    windows_cross_compile: bool = False
    tensorrt_rtx: bool = False
    trtllm_for_nccl: bool = False
    native_trt_collectives: bool = False
    complex_decomposition: bool = False


ENABLED_FEATURES = _Features()

__all__ = [
    "ENABLED_FEATURES", "CompiledModule", "Device", "DeviceType", "EngineCapability", "Input",
    "MutableTorchTensorRTModule", "Platform", "RuntimeCache", "RuntimeSettings", "TorchTensorRTModule", "compile",
    "convert_method_to_trt_engine", "cross_compile_for_windows", "distributed", "dtype", "dynamo", "enable_cudagraphs",
    "enable_output_allocator", "enable_pre_allocated_outputs", "executorch", "fx", "get_cudagraphs_mode",
    "get_whole_cudagraphs_mode", "load", "load_cross_compiled_exported_program", "logging", "memory_format",
    "optimization_profile", "runtime", "runtime_cache", "runtime_config", "save", "set_cudagraphs_mode",
    "set_dynamic_shapes_kernel_strategy", "set_multi_device_safe_mode", "ts", "weight_streaming",
]  # fmt: skip
