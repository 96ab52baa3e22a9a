"""ONNX Runtime's session interface. `tensorweld.onnx.backend` is ONNX's own, and needs the package `onnx`."""

from tensorweld.onnx._session import InferenceSession, ModelMetadata, NodeArg

__all__ = ["InferenceSession", "ModelMetadata", "NodeArg"]
