"""ONNX's own node tests. `python onnx_node_cases.py cpu|cuda|onnxruntime [REGEX]` counts what passes."""

import functools
import re
import sys
import warnings
from collections import Counter

import ml_dtypes
import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}

# By the names of cases: the relative and the absolute tolerance, and why the case's own will not do.
WIDENED = {
    r"attention.*(fp16|float16).*": (2**-9, 1e-7, "tensor cores round the weights before they are normalised"),
    r"logsoftmax_small_log_probability_float16.*_expanded.*": (1e-3, 2**-10, "the graph adds a small term to 1"),
    r"logsoftmax_small_log_probability_float32.*_expanded.*": (1e-3, 2**-23, "the graph adds a small term to 1"),
    r"logsoftmax_small_log_probability_float64.*_expanded.*": (1e-3, 2**-52, "the graph adds a small term to 1"),
    r"dft_inverse(_opset19)?": (1e-3, 1e-6, "the expected zeros hold float32's rounding of 2e-7"),
}
# ONNX leaves a float outside an integer's range undefined, and the expected values there change with ml_dtypes.
PARTLY_UNDEFINED = r"cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?"
# By the names of cases: what the refusal says.
REFUSED = {r"not_\dd": "opset 1,"}
# Its expected values count the part of a window that hangs over the padding. ONNX Runtime and PyTorch do not.
DISPUTED = "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def _nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g)


def _is_tensor_case(case):
    """All but those of strings, sequences, optionals, images, classical learning, training and random draws."""
    graph = case.model.graph
    types = {info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)}
    if types & {onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING}:
        return False
    return not case.name.startswith("test_training_") and not any(
        node.op_type in {*RANDOM, "ImageDecoder"} or node.domain in ("ai.onnx.ml", "ai.onnx.preview.training")
        for node in _nodes(graph)
    )


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {
            case.name.removeprefix("test_"): case for case in load_model_tests(kind="node") if _is_tensor_case(case)
        }


def listed(table, name):
    return next((entry for pattern, entry in table.items() if re.fullmatch(pattern, name)), None)


def _array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def _compare(actual, expected, rtol, atol):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"got {actual.dtype} {actual.shape}"
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected)
        return
    # As in ONNX's own runner.
    rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
    np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol)


def check(name, run, widened=True):
    """`run` takes the model and its inputs by name."""
    case = cases()[name]
    rtol, atol, *_ = (listed(WIDENED, name) if widened else None) or (case.rtol, case.atol)
    for inputs, outputs in case.data_sets:
        feed = {info.name: _array(value) for info, value in zip(case.model.graph.input, inputs, strict=False)}
        for actual, expected in zip(run(case.model, feed), outputs, strict=True):
            expected = _array(expected)
            if re.fullmatch(PARTLY_UNDEFINED, name):
                given, limits = _array(inputs[0]), ml_dtypes.iinfo(expected.dtype)
                defined = (given >= limits.min) & (given <= limits.max)
                actual, expected = actual[defined], expected[defined]
            _compare(actual, expected, rtol, atol)


def on_tensorweld(backend):
    from tensorweld.onnx.backend import prepare

    def run(model, feed):
        prepared = prepare(model, backend.upper())
        results = prepared.run(feed)
        report = prepared.session.engine_for(feed).report()
        assert (report.backend, report.fallback_ops) == (backend, [])
        return results

    return run


def on_onnxruntime(model, feed):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def main(runner, pattern=""):
    run = on_onnxruntime if runner == "onnxruntime" else on_tensorweld(runner)
    counts = Counter()
    for name in filter(re.compile(pattern).search, cases()):
        outcome = "passed"
        for widened in (False, True):
            try:
                check(name, run, widened)
                break
            except Exception as error:
                outcome = "wrong" if isinstance(error, AssertionError) else "refused"
                if widened or not listed(WIDENED, name):
                    print(f"{outcome} {name}: {' '.join(str(error).split())[:400]}", flush=True)
                    break
                outcome = "passed with a wider tolerance"
        counts[outcome] += 1
    print(f"{counts.total()} cases: {dict(counts)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
