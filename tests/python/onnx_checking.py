"""Small ONNX models from text, and their comparison with another implementation."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import tensorweld


def parse(text, opset=21, **initializers):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]> {text}'
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in initializers.items())
    return model


def randn(*shape):
    return np.random.default_rng([*shape, len(shape)]).standard_normal(shape, dtype=np.float32)


def reference(model):
    evaluator = ReferenceEvaluator(model)
    return lambda feed: evaluator.run(None, feed)


def onnx_runtime(model):
    onnxruntime = pytest.importorskip("onnxruntime", reason="it is the reference here")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def compile_on(backend, model, *arguments, **options):
    engine = tensorweld.compile(model, *arguments, backend=backend, **options)
    assert (engine.backend, engine.report().fallback_ops) == (backend, [])
    return engine


def on_cpu(model):
    engine = compile_on("cpu", model)
    return lambda feed: list(engine.run(feed).values())


def oracle_for(backend, oracle=onnx_runtime):
    """The CPU is held to another implementation, and the GPU to the CPU."""
    return oracle if backend == "cpu" else on_cpu


def check(model, backend, *calls, oracle=reference, tolerance=1e-5):
    """Compiles once, with no example, and makes each call: a tuple of inputs."""
    engine, expect = compile_on(backend, model), oracle_for(backend, oracle)(model)
    for inputs in calls:
        feed = dict(zip(engine.input_names, inputs, strict=True))
        for actual, expected in zip(engine.run(feed).values(), expect(feed), strict=True):
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
    return engine
