"""What an engine file needs to know of a PyTorch model besides its graph."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tensorweld._core import Error
from tensorweld._nesting import Tree
from tensorweld._pytorch.convention import Convention, Port

_PLAIN = (type(None), bool, int, float, str)


def _plain(value: Any) -> Any:
    if type(value) not in _PLAIN:
        raise Error(
            f"cannot save {value!r} among the model's arguments or results: expected a number, a string or None"
        )
    return value


def _tree(node: Any, leaves: Sequence[Tree]) -> Tree:
    """`node` has the numbers of the leaves in their places."""
    if isinstance(node, int):
        return leaves[node]
    pairs: list[Any] = pytree.SUPPORTED_NODES[pytree._get_node_type(node)].flatten_with_keys_fn(node)[0]  # type: ignore[misc]
    keys = [_plain(astuple(step)[0]) for step, _ in pairs]
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        kind = "namedtuple"
    elif keys == list(range(len(keys))) and isinstance(node, tuple | list):
        kind = "tuple" if isinstance(node, tuple) else "list"
    else:
        kind = "dict" if type(node).__module__ in ("builtins", "collections") else "record"
    return {"kind": kind, "keys": keys, "children": [_tree(child, leaves) for _, child in pairs]}


def _leaves(constants: Sequence[Any], ports: Sequence[Port]) -> list[Tree]:
    tensors = {port.leaf: index for index, port in enumerate(ports)}
    return [{"tensor": tensors[i]} if i in tensors else {"value": _plain(value)} for i, value in enumerate(constants)]


def describe(convention: Convention) -> str:
    """The text that `SavedConvention` reads."""
    fixed, count = convention._fixed_inputs, convention._in_spec.num_leaves
    inputs = _leaves([fixed[i].value if i in fixed else None for i in range(count)], convention.inputs)
    outputs = _leaves(convention._output_leaves, convention.outputs)
    args, kwargs = pytree.tree_unflatten(range(count), convention._in_spec)
    arguments = dict(zip(convention._args, args, strict=True)) | kwargs
    return json.dumps(
        {
            "positional": convention._positional,
            "defaults": {name: value for name, value in convention._defaults.items() if type(value) in _PLAIN},
            "arguments": {name: _tree(node, inputs) for name, node in arguments.items()},
            "result": _tree(pytree.tree_unflatten(range(len(outputs)), convention._out_spec), outputs),
        }
    )


def state_bytes(tensor: torch.Tensor, order: list[int]) -> bytes:
    dense = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().permute(order).flatten())
    return dense.view(torch.uint8).numpy().tobytes() if dense.numel() else b""
