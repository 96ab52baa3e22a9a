"""The W3C WebNN API under the names of pywebnn, rustnn's Python package."""

from tensorweld.webnn._builder import MLGraphBuilder
from tensorweld.webnn._context import ML, AsyncMLContext, MLContext
from tensorweld.webnn._graph import MLGraph
from tensorweld.webnn._hub import Hub
from tensorweld.webnn._native import DataError, InvalidStateError, MLOperand, OperationError, ValidationError
from tensorweld.webnn._tensor import MLDeviceTensor, MLTensor

# The release of pywebnn whose surface this is. Programs compare it with pywebnn's own versions.
__version__ = "0.5.13"

__all__ = [
    "ML",
    "AsyncMLContext",
    "DataError",
    "Hub",
    "InvalidStateError",
    "MLContext",
    "MLDeviceTensor",
    "MLGraph",
    "MLGraphBuilder",
    "MLOperand",
    "MLTensor",
    "OperationError",
    "ValidationError",
    "__version__",
]
