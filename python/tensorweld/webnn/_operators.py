"""The builder's operators. Each method only renames its arguments: C++ checks them, and gives None its default."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tensorweld.webnn._native import Integers, MLOperand, Shape, ValidationError, describe_constant

Label: TypeAlias = str | None
Method: TypeAlias = Callable[..., MLOperand]
_RENAMED = {"pads": "padding"}


def _specified(name: str) -> str:
    """A parameter's name in the specification."""
    first, *rest = name.split("_")
    return _RENAMED.get(name) or first + "".join(word.title() for word in rest)


def _binary(name: str) -> Method:
    def method(self: Operators, a: MLOperand, b: MLOperand, *, label: Label = None) -> MLOperand:
        return self._one(name, locals())

    return method


def _logical(name: str) -> Method:
    def method(self: Operators, a: MLOperand, b: MLOperand, *, label: Label = None) -> MLOperand:
        return self._one(name, {"a": self._truth(a), "b": self._truth(b), "label": label})

    return method


def _unary(name: str, parameter: str = "input") -> Method:
    # pywebnn calls the operand `x` in some methods and `input` in others.
    def method(
        self: Operators, x: MLOperand | None = None, *, input: MLOperand | None = None, label: Label = None
    ) -> MLOperand:
        return self._one(name, {parameter: input if x is None else x, "label": label})

    return method


def _reduction(name: str) -> Method:
    def method(
        self: Operators,
        input: MLOperand,
        axes: Integers | None = None,
        keep_dimensions: bool = False,
        *,
        label: Label = None,
    ) -> MLOperand:
        return self._one(name, locals())

    return method


def _arg_extreme(name: str) -> Method:
    def method(
        self: Operators,
        input: MLOperand,
        axis: int,
        keep_dimensions: bool = False,
        output_data_type: str | None = None,
        *,
        label: Label = None,
    ) -> MLOperand:
        return self._one(name, locals())

    return method


def _pooling(name: str) -> Method:
    def method(
        self: Operators,
        input: MLOperand,
        window_dimensions: Integers | None = None,
        strides: Integers | None = None,
        dilations: Integers | None = None,
        pads: Integers | None = None,
        layout: str | None = None,
        output_shape_rounding: str | None = None,
        output_sizes: Integers | None = None,
        *,
        label: Label = None,
    ) -> MLOperand:
        return self._one(name, locals())

    return method


class Operators:
    _native: Any

    def _many(self, name: str, parameters: dict[str, Any]) -> list[MLOperand]:
        """Applies an operator to a method's `locals()`."""
        arguments = {
            _specified(key): value for key, value in parameters.items() if key not in ("self", "name", "label")
        }
        return self._native.apply(name, parameters["label"] or "", arguments)

    def _one(self, name: str, parameters: dict[str, Any]) -> MLOperand:
        return self._many(name, parameters)[0]

    def _truth(self, x: MLOperand) -> MLOperand:
        """pywebnn takes a condition of any data type, where the specification takes uint8."""
        if getattr(x, "data_type", "uint8") == "uint8":
            return x
        return self.not_equal(x, self._native.constant(*describe_constant(0, [], x.data_type)))

    add = _binary("add")
    sub = _binary("sub")
    mul = _binary("mul")
    div = _binary("div")
    max = _binary("max")
    min = _binary("min")
    pow = _binary("pow")
    matmul = _binary("matmul")
    equal = _binary("equal")
    not_equal = _binary("notEqual")
    greater = _binary("greater")
    greater_or_equal = _binary("greaterOrEqual")
    lesser = _binary("lesser")
    lesser_or_equal = _binary("lesserOrEqual")
    logical_and = _logical("logicalAnd")
    logical_or = _logical("logicalOr")
    logical_xor = _logical("logicalXor")

    abs = _unary("abs")
    ceil = _unary("ceil")
    cos = _unary("cos")
    erf = _unary("erf")
    exp = _unary("exp")
    floor = _unary("floor")
    gelu = _unary("gelu")
    identity = _unary("identity")
    log = _unary("log")
    neg = _unary("neg")
    reciprocal = _unary("reciprocal")
    relu = _unary("relu")
    round_even = _unary("roundEven")
    shape = _unary("shape")
    sigmoid = _unary("sigmoid")
    sign = _unary("sign")
    sin = _unary("sin")
    softplus = _unary("softplus")
    softsign = _unary("softsign")
    sqrt = _unary("sqrt")
    tan = _unary("tan")
    tanh = _unary("tanh")

    is_infinite = _unary("isInfinite", "a")
    is_nan = _unary("isNaN", "a")

    reduce_l1 = _reduction("reduceL1")
    reduce_l2 = _reduction("reduceL2")
    reduce_log_sum = _reduction("reduceLogSum")
    reduce_log_sum_exp = _reduction("reduceLogSumExp")
    reduce_max = _reduction("reduceMax")
    reduce_mean = _reduction("reduceMean")
    reduce_min = _reduction("reduceMin")
    reduce_product = _reduction("reduceProduct")
    reduce_sum = _reduction("reduceSum")
    reduce_sum_square = _reduction("reduceSumSquare")

    arg_max = _arg_extreme("argMax")
    arg_min = _arg_extreme("argMin")

    average_pool2d = _pooling("averagePool2d")
    l2_pool2d = _pooling("l2Pool2d")
    max_pool2d = _pooling("maxPool2d")

    def logical_not(self, x: MLOperand, *, label: Label = None) -> MLOperand:
        return self._one("logicalNot", {"a": self._truth(x), "label": label})

    def softmax(self, x: MLOperand, axis: int, *, label: Label = None) -> MLOperand:
        return self._one("softmax", {"input": x, "axis": axis, "label": label})

    def elu(self, input: MLOperand, alpha: float = 1.0, *, label: Label = None) -> MLOperand:
        return self._one("elu", locals())

    def leaky_relu(self, input: MLOperand, alpha: float = 0.01, *, label: Label = None) -> MLOperand:
        return self._one("leakyRelu", locals())

    def hard_sigmoid(
        self, input: MLOperand, alpha: float = 0.2, beta: float = 0.5, *, label: Label = None
    ) -> MLOperand:
        return self._one("hardSigmoid", locals())

    def hard_swish(
        self, input: MLOperand, alpha: float = 1 / 6, beta: float = 0.5, *, label: Label = None
    ) -> MLOperand:
        """`alpha` and `beta` are ignored, as they are in pywebnn."""
        return self._one("hardSwish", {"input": input, "label": label})

    def linear(self, input: MLOperand, alpha: float = 1.0, beta: float = 0.0, *, label: Label = None) -> MLOperand:
        return self._one("linear", locals())

    def prelu(self, input: MLOperand, slope: MLOperand, *, label: Label = None) -> MLOperand:
        return self._one("prelu", locals())

    def clamp(
        self, input: MLOperand, min_value: float | None = None, max_value: float | None = None, *, label: Label = None
    ) -> MLOperand:
        return self._one("clamp", locals())

    def cast(self, input: MLOperand, data_type: str, *, label: Label = None) -> MLOperand:
        return self._one("cast", locals())

    def where_(
        self, condition: MLOperand, true_value: MLOperand, false_value: MLOperand, *, label: Label = None
    ) -> MLOperand:
        operands = {"condition": self._truth(condition), "true_value": true_value, "false_value": false_value}
        return self._one("where", {**operands, "label": label})

    def quantize_linear(
        self, input: MLOperand, scale: MLOperand, zero_point: MLOperand | None = None, *, label: Label = None
    ) -> MLOperand:
        return self._one("quantizeLinear", locals())

    def dequantize_linear(
        self, input: MLOperand, scale: MLOperand, zero_point: MLOperand | None = None, *, label: Label = None
    ) -> MLOperand:
        return self._one("dequantizeLinear", locals())

    def gemm(
        self,
        a: MLOperand,
        b: MLOperand,
        c: MLOperand | None = None,
        alpha: float = 1.0,
        beta: float = 1.0,
        a_transpose: bool = False,
        b_transpose: bool = False,
        *,
        label: Label = None,
    ) -> MLOperand:
        return self._one("gemm", locals())

    def conv2d(
        self,
        input: MLOperand,
        filter: MLOperand,
        strides: Integers | None = None,
        dilations: Integers | None = None,
        pads: Integers | None = None,
        groups: int | None = None,
        input_layout: str | None = None,
        filter_layout: str | None = None,
        bias: MLOperand | None = None,
        *,
        label: Label = None,
    ) -> MLOperand:
        """`pads` is top, bottom, left, right."""
        return self._one("conv2d", locals())

    def conv_transpose2d(
        self,
        input: MLOperand,
        filter: MLOperand,
        strides: Integers | None = None,
        dilations: Integers | None = None,
        pads: Integers | None = None,
        output_padding: Integers | None = None,
        output_sizes: Integers | None = None,
        groups: int | None = None,
        input_layout: str | None = None,
        filter_layout: str | None = None,
        bias: MLOperand | None = None,
        *,
        label: Label = None,
    ) -> MLOperand:
        return self._one("convTranspose2d", locals())

    def global_average_pool(self, input: MLOperand, layout: str | None = None, *, label: Label = None) -> MLOperand:
        return self._one("averagePool2d", locals())

    def global_max_pool(self, input: MLOperand, layout: str | None = None, *, label: Label = None) -> MLOperand:
        return self._one("maxPool2d", locals())

    def resample2d(
        self,
        input: MLOperand,
        sizes: Integers | None = None,
        scales: Sequence[float] | None = None,
        mode: str = "nearest-neighbor",
        axes: Integers | None = None,
        *,
        label: Label = None,
    ) -> MLOperand:
        return self._one("resample2d", locals())

    def batch_normalization(
        self,
        input: MLOperand,
        mean: MLOperand,
        variance: MLOperand,
        scale: MLOperand | None = None,
        bias: MLOperand | None = None,
        epsilon: float = 1e-5,
        axis: int = 1,
        *,
        label: Label = None,
    ) -> MLOperand:
        return self._one("batchNormalization", locals())

    def instance_normalization(
        self,
        input: MLOperand,
        scale: MLOperand | None = None,
        bias: MLOperand | None = None,
        epsilon: float = 1e-5,
        layout: str | None = None,
        *,
        label: Label = None,
    ) -> MLOperand:
        return self._one("instanceNormalization", locals())

    def layer_normalization(
        self,
        input: MLOperand,
        scale: MLOperand | None = None,
        bias: MLOperand | None = None,
        epsilon: float = 1e-5,
        axes: Integers | None = None,
        *,
        label: Label = None,
    ) -> MLOperand:
        return self._one("layerNormalization", locals())

    def cumulative_sum(
        self, input: MLOperand, axis: int, exclusive: bool = False, reversed: bool = False, *, label: Label = None
    ) -> MLOperand:
        return self._one("cumulativeSum", locals())

    def reshape(self, x: MLOperand, new_shape: Shape, *, label: Label = None) -> MLOperand:
        return self._one("reshape", {"input": x, "new_shape": new_shape, "label": label})

    def expand(self, input: MLOperand, new_shape: Shape, *, label: Label = None) -> MLOperand:
        return self._one("expand", locals())

    def transpose(self, input: MLOperand, permutation: Integers | None = None, *, label: Label = None) -> MLOperand:
        return self._one("transpose", locals())

    def squeeze(self, input: MLOperand, axes: Integers | None = None, *, label: Label = None) -> MLOperand:
        return self._one("squeeze", locals())

    def unsqueeze(self, input: MLOperand, axes: Integers | None = None, *, label: Label = None) -> MLOperand:
        return self._one("unsqueeze", locals())

    def reverse(self, input: MLOperand, axes: Integers | None = None, *, label: Label = None) -> MLOperand:
        return self._one("reverse", locals())

    def concat(self, inputs: Sequence[MLOperand], axis: int, *, label: Label = None) -> MLOperand:
        return self._one("concat", locals())

    def split(self, input: MLOperand, splits: int | Integers, axis: int = 0, *, label: Label = None) -> list[MLOperand]:
        return self._many("split", locals())

    def slice(
        self, input: MLOperand, starts: Integers, sizes: Shape, strides: Integers | None = None, *, label: Label = None
    ) -> MLOperand:
        return self._one("slice", locals())

    def pad(
        self,
        input: MLOperand,
        padding: Integers,
        mode: str | None = None,
        value: float | None = None,
        *,
        label: Label = None,
    ) -> MLOperand:
        """`padding` has the beginnings of all axes, then their endings."""
        half, odd = divmod(len(padding), 2)
        if odd:
            raise ValidationError(f"pad: expected a beginning and an ending for each axis, got {list(padding)}")
        sides = {"beginning_padding": padding[:half], "ending_padding": padding[half:]}
        return self._one("pad", {"input": input, **sides, "mode": mode, "value": value, "label": label})

    def tile(self, input: MLOperand, repetitions: Integers, *, label: Label = None) -> MLOperand:
        return self._one("tile", locals())

    def triangular(self, input: MLOperand, upper: bool = True, diagonal: int = 0, *, label: Label = None) -> MLOperand:
        return self._one("triangular", locals())

    def gather(self, input: MLOperand, indices: MLOperand, axis: int = 0, *, label: Label = None) -> MLOperand:
        return self._one("gather", locals())

    def gather_elements(self, input: MLOperand, indices: MLOperand, axis: int = 0, *, label: Label = None) -> MLOperand:
        return self._one("gatherElements", locals())

    def gather_nd(self, input: MLOperand, indices: MLOperand, *, label: Label = None) -> MLOperand:
        return self._one("gatherND", locals())

    def scatter_elements(
        self, input: MLOperand, indices: MLOperand, updates: MLOperand, axis: int = 0, *, label: Label = None
    ) -> MLOperand:
        return self._one("scatterElements", locals())

    def scatter_nd(self, input: MLOperand, indices: MLOperand, updates: MLOperand, *, label: Label = None) -> MLOperand:
        return self._one("scatterND", locals())

    def gru(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        steps: int,
        hidden_size: int,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        initial_hidden_state: MLOperand | None = None,
        reset_after: bool = True,
        return_sequence: bool = False,
        direction: str = "forward",
        layout: str = "zrn",
        activations: Sequence[str] | None = None,
        *,
        label: Label = None,
    ) -> list[MLOperand]:
        return self._many("gru", locals())

    def gru_cell(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        hidden_state: MLOperand,
        hidden_size: int,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        reset_after: bool = True,
        layout: str = "zrn",
        activations: Sequence[str] | None = None,
        *,
        label: Label = None,
    ) -> MLOperand:
        return self._one("gruCell", locals())

    def lstm(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        steps: int,
        hidden_size: int,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        peephole_weight: MLOperand | None = None,
        initial_hidden_state: MLOperand | None = None,
        initial_cell_state: MLOperand | None = None,
        return_sequence: bool = False,
        direction: str = "forward",
        layout: str = "iofg",
        activations: Sequence[str] | None = None,
        *,
        label: Label = None,
    ) -> list[MLOperand]:
        return self._many("lstm", locals())

    def lstm_cell(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        hidden_state: MLOperand,
        cell_state: MLOperand,
        hidden_size: int,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        peephole_weight: MLOperand | None = None,
        layout: str = "iofg",
        activations: Sequence[str] | None = None,
        *,
        label: Label = None,
    ) -> list[MLOperand]:
        return self._many("lstmCell", locals())
