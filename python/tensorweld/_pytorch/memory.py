"""Whether an engine keeps a prepared copy of a model's weights, or reads them where they are; and what a build
leaves behind."""

from __future__ import annotations

import sys
import threading
from collections.abc import Collection

import torch

from tensorweld._pytorch.refusals import operator_name
from tensorweld._pytorch.tensors import hint
from tensorweld._pytorch.traced import Traced

# Merging and folding take at most about as much memory as the weights do.
_ROOM_FOR_COPIES = 1.25
# A copy of less is no burden to any card.
_LARGE_MODEL_BYTES = 256 << 20
# With this many products for each weight, a call hardly notices in what form they come.
_MANY_USES = 1024


def bytes_of(tensors: Collection[torch.Tensor]) -> int:
    return sum(storage.nbytes() for storage in {tensor.untyped_storage() for tensor in tensors})


def can_read_in_place(tensors: Collection[torch.Tensor], device: torch.device) -> bool:
    """Whether the matrices are on the GPU that will run them."""
    return device.type == "cuda" and all(tensor.device == device for tensor in tensors if tensor.dim() > 1)


def has_room_for_copies(tensors: Collection[torch.Tensor], device: torch.device) -> bool:
    needed = _ROOM_FOR_COPIES * bytes_of(tensors)
    if not torch.cuda.is_available() or torch.cuda.mem_get_info(device)[0] > needed:
        return True
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0] > needed


def is_stored_narrow(tensors: Collection[torch.Tensor]) -> bool:
    """Whether most weights are floats of 8 bits, of which a prepared copy would be twice as large."""
    return 2 * bytes_of([x for x in tensors if x.is_floating_point() and x.itemsize == 1]) > bytes_of(tensors)


def gains_little_from_copies(traced: Traced, tensors: Collection[torch.Tensor]) -> bool:
    """Whether the model is large, and a call like the example is bound by its arithmetic."""
    products = weights = 0
    for node in traced.module.graph.nodes:
        if operator_name(node.target).startswith(("linear", "conv")) and len(node.all_input_nodes) > 1:
            result, weight = node.meta["val"], node.all_input_nodes[1].meta["val"]
            weights += hint(weight.numel())
            products += hint(result.numel()) * hint(weight.numel()) // max(hint(weight.shape[0]), 1)
    return bytes_of(tensors) > _LARGE_MODEL_BYTES and products > _MANY_USES * weights


def free_matmul_workspaces() -> None:
    """PyTorch keeps up to 32 MiB for cuBLAS after one product, and takes it again if it ever makes another.

    It can only free those of all streams and threads. So they stay if a CUDA graph may have the address of one, which
    is never so on the default stream, or if another thread may be using one.
    """
    try:
        segments = torch.cuda.memory_snapshot() if torch.cuda.is_initialized() else []
    except RuntimeError:  # The allocator is not PyTorch's own.
        return
    if {segment["stream"] for segment in segments if segment["allocated_size"]} != {0}:
        return
    others = (frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident())
    if all(frame.f_code is threading.Condition.wait.__code__ for frame in others):
        torch._C._cuda_clearCublasWorkspaces()
