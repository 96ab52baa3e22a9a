"""ONNX's back-end interface, which `onnx.backend.test` drives. The devices are "CPU", "CUDA" and "CUDA:1"."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from tensorweld import _core
from tensorweld.onnx._session import InferenceSession


class Prepared(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._results = base.namedtupledict("Outputs", [output.name for output in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a list of them or a mapping by name."""
        if not isinstance(inputs, Mapping):
            names = [info.name for info in self.session.get_inputs()]
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(names):
                raise _core.Error(f"expected {len(names)} inputs, got {len(values)}")
            inputs = dict(zip(names, values, strict=True))
        return self._results(*self.session.run(None, inputs))


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """Keywords are those of `InferenceSession`. By default the model runs on tensorweld's own kernels."""
        options = {"backend": device.lower().partition(":")[0], "device": device.lower(), **kwargs}
        # ONNX's test runner passes its tolerances along.
        return Prepared(InferenceSession(model, **{k: v for k, v in options.items() if k not in ("rtol", "atol")}))

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except _core.Error:
            return False
        return True

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """`opset_version` is by default the newest."""
        feed = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        graph = onnx.helper.make_graph(
            [node],
            "node",
            [
                onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
                for name, value in feed.items()
            ],
            [onnx.helper.make_empty_tensor_value_info(name) for name in filter(None, node.output)],
        )
        opset = onnx.helper.make_opsetid("", kwargs.pop("opset_version", _core.onnx.NEWEST_OPSET))
        model = onnx.helper.make_model(graph, opset_imports=[opset], ir_version=onnx.IR_VERSION_2019_1_22)
        return cls.prepare(model, device, **kwargs).run(feed)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.partition(":")[0]
        return kind == "CPU" or (kind == "CUDA" and not _core.cuda_unavailable_reason())


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
