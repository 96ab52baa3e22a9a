"""Torch-TensorRT's keywords, and what each means here."""

from __future__ import annotations

import difflib
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from tensorweld._core import Error
from tensorweld._pytorch.pipeline import Options
from tensorweld._pytorch.precision import narrow_products
from tensorweld._pytorch.refusals import layer_name
from tensorweld._pytorch.tensors import dtype_name
from tensorweld._pytorch.traced import Traced
from tensorweld.torch._enums import dtype

_HONOURED = """
    device dryrun offload_module_to_cpu require_full_compilation torch_executed_ops enabled_precisions
    use_explicit_typing enable_autocast autocast_low_precision_type autocast_excluded_nodes autocast_excluded_ops
    autocast_calibration_dataloader autocast_max_depth_of_reduction autocast_max_output_threshold disable_tf32
"""
# By why they make no difference.
_WITHOUT_EFFECT = {
    "they tune TensorRT": """
        optimization_level workspace_size num_avg_timing_iters max_aux_streams sparse_weights timing_cache_path
        tiling_optimization_level l2_limit_for_tiling engine_capability capability dla_sram_size dla_local_dram_size
        dla_global_dram_size use_fast_partitioner assume_dynamic_shape_support enable_experimental_decompositions
        decompose_attention use_complex_decomposition disabled_constant_fold_exclusions lazy_engine_init
        dynamically_allocate_resources enable_resource_partitioning cpu_memory_budget min_block_size
        use_python_runtime debug allow_shape_tensors output_format enable_weight_streaming weight_streaming_budget
        prefer_deferred_runtime_asserts_over_guards
    """,
    "results are always at least as accurate as they allow": """
        use_fp32_acc truncate_double truncate_long_and_double attn_bias_is_causal
    """,
    "this is always so": """
        fallback_data_dependent_ops pass_through_build_failures hardware_compatible version_compatible
        immutable_weights refit make_refittable make_refitable refit_identical_engine_weights
    """,
    "kernels are always cached, and hold no weights": """
        cache_built_engines reuse_cached_engines engine_cache_dir engine_cache_size custom_engine_cache
        strip_engine_weights
    """,
}
# With the way forward. A false or empty value is accepted.
_REFUSED = {
    "calibrator": "there is no INT8 calibration here; use tensorweld.compile(precision='int8', calibration=...)",
    "torch_executed_modules": "name their operators in torch_executed_ops",
    "use_distributed_mode_trace": "compile the part of the model that each process runs",
    "enable_cross_compile_for_windows": "an archive from save() loads on any system",
}
_KNOWN = {*_HONOURED.split(), *" ".join(_WITHOUT_EFFECT.values()).split(), *_REFUSED}


def check_names(given: Mapping[str, Any]) -> None:
    for name, value in given.items():
        if name not in _KNOWN:
            nearest = "".join(f"; did you mean '{known}'?" for known in difflib.get_close_matches(name, _KNOWN, 1))
            raise Error(f"there is no setting '{name}'{nearest}")
        if name in _REFUSED and value:
            raise Error(f"the setting '{name}' is not supported: {_REFUSED[name]}")


def _operator_names(operators: Iterable[Any] | None) -> list[str]:
    """Names like "aten.add.Tensor", from operators, families of overloads, and their names."""
    names = []
    for given in operators or ():
        found: Any = torch.ops
        try:
            for step in re.split(r"\.|::", str(given).removeprefix("torch.ops.")):
                found = getattr(found, step)
            is_overload = isinstance(found, torch._ops.OpOverload)
            names += [str(found)] if is_overload else [str(getattr(found, name)) for name in found.overloads()]
        except AttributeError as error:
            raise Error(f"expected an operator such as 'torch.ops.aten.add.Tensor', got {given!r}") from error
    return sorted(names)


def _narrow_dtype(given: Mapping[str, Any]) -> str | None:
    if given.get("enable_autocast"):
        chosen = dtype(given.get("autocast_low_precision_type"))
        if chosen not in (dtype.f16, dtype.bf16):
            raise ValueError(f"expected autocast_low_precision_type to be float16 or bfloat16, got {chosen.value}")
        for limit in (
            "autocast_calibration_dataloader",
            "autocast_max_depth_of_reduction",
            "autocast_max_output_threshold",
        ):
            if given.get(limit) is not None:
                warnings.warn(f"tensorweld cannot apply {limit}, so the model keeps its own dtypes", stacklevel=4)
                return None
        return dtype_name(chosen.value)
    precisions = given.get("enabled_precisions") or ()
    enabled = set(map(dtype, precisions if isinstance(precisions, Iterable) else [precisions]))
    narrow = [each for each in (dtype.f16, dtype.bf16) if each in enabled and not given.get("use_explicit_typing")]
    return dtype_name(narrow[0].value) if narrow else None


@dataclass
class Settings:
    """What decides the compiled result, in the plain types that an archive stores."""

    device: str | None = None
    require_full_compilation: bool = False
    torch_executed_ops: list[str] = field(default_factory=list)
    narrow_dtype: str | None = None
    wide_layers: list[str] = field(default_factory=list)  # Regular expressions.
    wide_ops: list[str] = field(default_factory=list)
    disable_tf32: bool = False

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Settings:
        check_names(given)
        if given.get("require_full_compilation") and given.get("torch_executed_ops"):
            raise Error("require_full_compilation conflicts with torch_executed_ops")
        return cls(
            None if given.get("device") is None else str(given["device"]),
            bool(given.get("require_full_compilation")),
            _operator_names(given.get("torch_executed_ops")),
            _narrow_dtype(given),
            sorted(given.get("autocast_excluded_nodes") or ()),
            _operator_names(given.get("autocast_excluded_ops")),
            bool(given.get("disable_tf32")),
        )

    def options(self) -> Options:
        rewrite = self._narrow if self.narrow_dtype else None
        return Options(
            "auto",
            self.device,
            self.require_full_compilation,
            self.torch_executed_ops,
            rewrite,
            forbids_tf32=self.disable_tf32,
        )

    def _narrow(self, traced: Traced) -> Traced:
        return narrow_products(traced, getattr(torch, str(self.narrow_dtype)), self._stays_wide)

    def _stays_wide(self, node: Node) -> bool:
        names = node.name, layer_name(node)
        return str(node.target) in self.wide_ops or any(re.search(p, n) for p in self.wide_layers for n in names)
