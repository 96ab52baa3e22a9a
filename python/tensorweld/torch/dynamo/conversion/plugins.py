"""These wrap a custom operator so that TensorRT calls back into PyTorch, which happens here without their help."""

from typing import Any


def custom_op(op_name: str, *args: Any, **kwargs: Any) -> None:
    """Has nothing to do: a custom operator with no CUDA source runs in PyTorch, between compiled parts."""


generate_plugin = generate_plugin_converter = custom_op
