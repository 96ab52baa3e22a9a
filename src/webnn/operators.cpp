// Each operator's method names its arguments for the rule that validates and translates it.
#include "frontend/webnn/model.h"
#include "tensorweld/webnn.h"

namespace tensorweld::webnn {
namespace {

Operation binary(const char* name, const MLOperand& a, const MLOperand& b, const MLOperatorOptions& o) {
  return {name, {{"a", a}, {"b", b}}, o.label};
}

Operation logical(const char* name, const MLOperand& a, const MLOperatorOptions& o) {
  return {name, {{"a", a}}, o.label};
}

Operation unary(const char* name, const MLOperand& input, const MLOperatorOptions& o) {
  return {name, {{"input", input}}, o.label};
}

Operation quantization(const char* name, const MLOperand& input, const MLOperand& scale, const MLOperand& zeroPoint,
                       const MLOperatorOptions& o) {
  return {name, {{"input", input}, {"scale", scale}, {"zeroPoint", zeroPoint}}, o.label};
}

Operation reduction(const char* name, const MLOperand& input, const MLReduceOptions& o) {
  return {name, {{"input", input}, {"axes", o.axes}, {"keepDimensions", o.keepDimensions}}, o.label};
}

Operation arg_extreme(const char* name, const MLOperand& input, int64_t axis, const MLArgMinMaxOptions& o) {
  return {
      name,
      {{"input", input}, {"axis", axis}, {"keepDimensions", o.keepDimensions}, {"outputDataType", o.outputDataType}},
      o.label};
}

Operation pooling(const char* name, const MLOperand& input, const MLPool2dOptions& o) {
  return {name,
          {{"input", input},
           {"windowDimensions", o.windowDimensions},
           {"padding", o.padding},
           {"strides", o.strides},
           {"dilations", o.dilations},
           {"layout", o.layout},
           {"outputShapeRounding", o.outputShapeRounding},
           {"outputSizes", o.outputSizes}},
          o.label};
}

}  // namespace

MLOperand MLGraphBuilder::add(In a, In b, const MLOperatorOptions& o) { return single(binary("add", a, b, o)); }
MLOperand MLGraphBuilder::sub(In a, In b, const MLOperatorOptions& o) { return single(binary("sub", a, b, o)); }
MLOperand MLGraphBuilder::mul(In a, In b, const MLOperatorOptions& o) { return single(binary("mul", a, b, o)); }
MLOperand MLGraphBuilder::div(In a, In b, const MLOperatorOptions& o) { return single(binary("div", a, b, o)); }
MLOperand MLGraphBuilder::max(In a, In b, const MLOperatorOptions& o) { return single(binary("max", a, b, o)); }
MLOperand MLGraphBuilder::min(In a, In b, const MLOperatorOptions& o) { return single(binary("min", a, b, o)); }
MLOperand MLGraphBuilder::pow(In a, In b, const MLOperatorOptions& o) { return single(binary("pow", a, b, o)); }
MLOperand MLGraphBuilder::equal(In a, In b, const MLOperatorOptions& o) { return single(binary("equal", a, b, o)); }
MLOperand MLGraphBuilder::notEqual(In a, In b, const MLOperatorOptions& o) {
  return single(binary("notEqual", a, b, o));
}
MLOperand MLGraphBuilder::greater(In a, In b, const MLOperatorOptions& o) { return single(binary("greater", a, b, o)); }
MLOperand MLGraphBuilder::greaterOrEqual(In a, In b, const MLOperatorOptions& o) {
  return single(binary("greaterOrEqual", a, b, o));
}
MLOperand MLGraphBuilder::lesser(In a, In b, const MLOperatorOptions& o) { return single(binary("lesser", a, b, o)); }
MLOperand MLGraphBuilder::lesserOrEqual(In a, In b, const MLOperatorOptions& o) {
  return single(binary("lesserOrEqual", a, b, o));
}
MLOperand MLGraphBuilder::logicalAnd(In a, In b, const MLOperatorOptions& o) {
  return single(binary("logicalAnd", a, b, o));
}
MLOperand MLGraphBuilder::logicalOr(In a, In b, const MLOperatorOptions& o) {
  return single(binary("logicalOr", a, b, o));
}
MLOperand MLGraphBuilder::logicalXor(In a, In b, const MLOperatorOptions& o) {
  return single(binary("logicalXor", a, b, o));
}
MLOperand MLGraphBuilder::logicalNot(In a, const MLOperatorOptions& o) { return single(logical("logicalNot", a, o)); }
MLOperand MLGraphBuilder::isNaN(In a, const MLOperatorOptions& o) { return single(logical("isNaN", a, o)); }
MLOperand MLGraphBuilder::isInfinite(In a, const MLOperatorOptions& o) { return single(logical("isInfinite", a, o)); }
MLOperand MLGraphBuilder::abs(In input, const MLOperatorOptions& o) { return single(unary("abs", input, o)); }
MLOperand MLGraphBuilder::ceil(In input, const MLOperatorOptions& o) { return single(unary("ceil", input, o)); }
MLOperand MLGraphBuilder::cos(In input, const MLOperatorOptions& o) { return single(unary("cos", input, o)); }
MLOperand MLGraphBuilder::erf(In input, const MLOperatorOptions& o) { return single(unary("erf", input, o)); }
MLOperand MLGraphBuilder::exp(In input, const MLOperatorOptions& o) { return single(unary("exp", input, o)); }
MLOperand MLGraphBuilder::floor(In input, const MLOperatorOptions& o) { return single(unary("floor", input, o)); }
MLOperand MLGraphBuilder::identity(In input, const MLOperatorOptions& o) { return single(unary("identity", input, o)); }
MLOperand MLGraphBuilder::log(In input, const MLOperatorOptions& o) { return single(unary("log", input, o)); }
MLOperand MLGraphBuilder::neg(In input, const MLOperatorOptions& o) { return single(unary("neg", input, o)); }
MLOperand MLGraphBuilder::reciprocal(In input, const MLOperatorOptions& o) {
  return single(unary("reciprocal", input, o));
}
MLOperand MLGraphBuilder::roundEven(In input, const MLOperatorOptions& o) {
  return single(unary("roundEven", input, o));
}
MLOperand MLGraphBuilder::sign(In input, const MLOperatorOptions& o) { return single(unary("sign", input, o)); }
MLOperand MLGraphBuilder::sin(In input, const MLOperatorOptions& o) { return single(unary("sin", input, o)); }
MLOperand MLGraphBuilder::sqrt(In input, const MLOperatorOptions& o) { return single(unary("sqrt", input, o)); }
MLOperand MLGraphBuilder::tan(In input, const MLOperatorOptions& o) { return single(unary("tan", input, o)); }
MLOperand MLGraphBuilder::cast(In input, MLOperandDataType dataType, const MLOperatorOptions& o) {
  return single({"cast", {{"input", input}, {"dataType", dataType}}, o.label});
}
MLOperand MLGraphBuilder::where(In condition, In trueValue, In falseValue, const MLOperatorOptions& o) {
  return single({"where", {{"condition", condition}, {"trueValue", trueValue}, {"falseValue", falseValue}}, o.label});
}
MLOperand MLGraphBuilder::quantizeLinear(In input, In scale, In zeroPoint, const MLOperatorOptions& o) {
  return single(quantization("quantizeLinear", input, scale, zeroPoint, o));
}
MLOperand MLGraphBuilder::dequantizeLinear(In input, In scale, In zeroPoint, const MLOperatorOptions& o) {
  return single(quantization("dequantizeLinear", input, scale, zeroPoint, o));
}

MLOperand MLGraphBuilder::gelu(In input, const MLOperatorOptions& o) { return single(unary("gelu", input, o)); }
MLOperand MLGraphBuilder::hardSwish(In input, const MLOperatorOptions& o) {
  return single(unary("hardSwish", input, o));
}
MLOperand MLGraphBuilder::relu(In input, const MLOperatorOptions& o) { return single(unary("relu", input, o)); }
MLOperand MLGraphBuilder::sigmoid(In input, const MLOperatorOptions& o) { return single(unary("sigmoid", input, o)); }
MLOperand MLGraphBuilder::softplus(In input, const MLOperatorOptions& o) { return single(unary("softplus", input, o)); }
MLOperand MLGraphBuilder::softsign(In input, const MLOperatorOptions& o) { return single(unary("softsign", input, o)); }
MLOperand MLGraphBuilder::tanh(In input, const MLOperatorOptions& o) { return single(unary("tanh", input, o)); }
MLOperand MLGraphBuilder::clamp(In input, const MLClampOptions& o) {
  return single({"clamp", {{"input", input}, {"minValue", o.minValue}, {"maxValue", o.maxValue}}, o.label});
}
MLOperand MLGraphBuilder::elu(In input, const MLEluOptions& o) {
  return single({"elu", {{"input", input}, {"alpha", o.alpha}}, o.label});
}
MLOperand MLGraphBuilder::hardSigmoid(In input, const MLHardSigmoidOptions& o) {
  return single({"hardSigmoid", {{"input", input}, {"alpha", o.alpha}, {"beta", o.beta}}, o.label});
}
MLOperand MLGraphBuilder::leakyRelu(In input, const MLLeakyReluOptions& o) {
  return single({"leakyRelu", {{"input", input}, {"alpha", o.alpha}}, o.label});
}
MLOperand MLGraphBuilder::linear(In input, const MLLinearOptions& o) {
  return single({"linear", {{"input", input}, {"alpha", o.alpha}, {"beta", o.beta}}, o.label});
}
MLOperand MLGraphBuilder::prelu(In input, In slope, const MLOperatorOptions& o) {
  return single({"prelu", {{"input", input}, {"slope", slope}}, o.label});
}
MLOperand MLGraphBuilder::softmax(In input, int64_t axis, const MLOperatorOptions& o) {
  return single({"softmax", {{"input", input}, {"axis", axis}}, o.label});
}

MLOperand MLGraphBuilder::reduceL1(In input, const MLReduceOptions& o) {
  return single(reduction("reduceL1", input, o));
}
MLOperand MLGraphBuilder::reduceL2(In input, const MLReduceOptions& o) {
  return single(reduction("reduceL2", input, o));
}
MLOperand MLGraphBuilder::reduceLogSum(In input, const MLReduceOptions& o) {
  return single(reduction("reduceLogSum", input, o));
}
MLOperand MLGraphBuilder::reduceLogSumExp(In input, const MLReduceOptions& o) {
  return single(reduction("reduceLogSumExp", input, o));
}
MLOperand MLGraphBuilder::reduceMax(In input, const MLReduceOptions& o) {
  return single(reduction("reduceMax", input, o));
}
MLOperand MLGraphBuilder::reduceMean(In input, const MLReduceOptions& o) {
  return single(reduction("reduceMean", input, o));
}
MLOperand MLGraphBuilder::reduceMin(In input, const MLReduceOptions& o) {
  return single(reduction("reduceMin", input, o));
}
MLOperand MLGraphBuilder::reduceProduct(In input, const MLReduceOptions& o) {
  return single(reduction("reduceProduct", input, o));
}
MLOperand MLGraphBuilder::reduceSum(In input, const MLReduceOptions& o) {
  return single(reduction("reduceSum", input, o));
}
MLOperand MLGraphBuilder::reduceSumSquare(In input, const MLReduceOptions& o) {
  return single(reduction("reduceSumSquare", input, o));
}
MLOperand MLGraphBuilder::argMin(In input, int64_t axis, const MLArgMinMaxOptions& o) {
  return single(arg_extreme("argMin", input, axis, o));
}
MLOperand MLGraphBuilder::argMax(In input, int64_t axis, const MLArgMinMaxOptions& o) {
  return single(arg_extreme("argMax", input, axis, o));
}
MLOperand MLGraphBuilder::cumulativeSum(In input, int64_t axis, const MLCumulativeSumOptions& o) {
  return single({"cumulativeSum",
                 {{"input", input}, {"axis", axis}, {"exclusive", o.exclusive}, {"reversed", o.reversed}},
                 o.label});
}

MLOperand MLGraphBuilder::matmul(In a, In b, const MLOperatorOptions& o) { return single(binary("matmul", a, b, o)); }
MLOperand MLGraphBuilder::gemm(In a, In b, const MLGemmOptions& o) {
  return single({"gemm",
                 {{"a", a},
                  {"b", b},
                  {"c", o.c},
                  {"alpha", o.alpha},
                  {"beta", o.beta},
                  {"aTranspose", o.aTranspose},
                  {"bTranspose", o.bTranspose}},
                 o.label});
}
MLOperand MLGraphBuilder::batchNormalization(In input, In mean, In variance, const MLBatchNormalizationOptions& o) {
  return single({"batchNormalization",
                 {{"input", input},
                  {"mean", mean},
                  {"variance", variance},
                  {"scale", o.scale},
                  {"bias", o.bias},
                  {"axis", o.axis},
                  {"epsilon", o.epsilon}},
                 o.label});
}
MLOperand MLGraphBuilder::instanceNormalization(In input, const MLInstanceNormalizationOptions& o) {
  return single({"instanceNormalization",
                 {{"input", input}, {"scale", o.scale}, {"bias", o.bias}, {"epsilon", o.epsilon}, {"layout", o.layout}},
                 o.label});
}
MLOperand MLGraphBuilder::layerNormalization(In input, const MLLayerNormalizationOptions& o) {
  return single({"layerNormalization",
                 {{"input", input}, {"scale", o.scale}, {"bias", o.bias}, {"axes", o.axes}, {"epsilon", o.epsilon}},
                 o.label});
}

MLOperand MLGraphBuilder::conv2d(In input, In filter, const MLConv2dOptions& o) {
  return single({"conv2d",
                 {{"input", input},
                  {"filter", filter},
                  {"padding", o.padding},
                  {"strides", o.strides},
                  {"dilations", o.dilations},
                  {"groups", o.groups},
                  {"inputLayout", o.inputLayout},
                  {"filterLayout", o.filterLayout},
                  {"bias", o.bias}},
                 o.label});
}
MLOperand MLGraphBuilder::convTranspose2d(In input, In filter, const MLConvTranspose2dOptions& o) {
  return single({"convTranspose2d",
                 {{"input", input},
                  {"filter", filter},
                  {"padding", o.padding},
                  {"strides", o.strides},
                  {"dilations", o.dilations},
                  {"outputPadding", o.outputPadding},
                  {"outputSizes", o.outputSizes},
                  {"groups", o.groups},
                  {"inputLayout", o.inputLayout},
                  {"filterLayout", o.filterLayout},
                  {"bias", o.bias}},
                 o.label});
}
MLOperand MLGraphBuilder::averagePool2d(In input, const MLPool2dOptions& o) {
  return single(pooling("averagePool2d", input, o));
}
MLOperand MLGraphBuilder::l2Pool2d(In input, const MLPool2dOptions& o) { return single(pooling("l2Pool2d", input, o)); }
MLOperand MLGraphBuilder::maxPool2d(In input, const MLPool2dOptions& o) {
  return single(pooling("maxPool2d", input, o));
}
MLOperand MLGraphBuilder::resample2d(In input, const MLResample2dOptions& o) {
  return single({"resample2d",
                 {{"input", input}, {"mode", o.mode}, {"scales", o.scales}, {"sizes", o.sizes}, {"axes", o.axes}},
                 o.label});
}

MLOperand MLGraphBuilder::concat(const Operands& inputs, int64_t axis, const MLOperatorOptions& o) {
  return single({"concat", {{"inputs", inputs}, {"axis", axis}}, o.label});
}
MLOperand MLGraphBuilder::expand(In input, const MLShape& newShape, const MLOperatorOptions& o) {
  return single({"expand", {{"input", input}, {"newShape", newShape}}, o.label});
}
MLOperand MLGraphBuilder::reshape(In input, const MLShape& newShape, const MLOperatorOptions& o) {
  return single({"reshape", {{"input", input}, {"newShape", newShape}}, o.label});
}
MLOperand MLGraphBuilder::gather(In input, In indices, const MLGatherOptions& o) {
  return single({"gather", {{"input", input}, {"indices", indices}, {"axis", o.axis}}, o.label});
}
MLOperand MLGraphBuilder::gatherElements(In input, In indices, const MLGatherOptions& o) {
  return single({"gatherElements", {{"input", input}, {"indices", indices}, {"axis", o.axis}}, o.label});
}
MLOperand MLGraphBuilder::gatherND(In input, In indices, const MLOperatorOptions& o) {
  return single({"gatherND", {{"input", input}, {"indices", indices}}, o.label});
}
MLOperand MLGraphBuilder::pad(In input, const MLIntegers& beginningPadding, const MLIntegers& endingPadding,
                              const MLPadOptions& o) {
  return single({"pad",
                 {{"input", input},
                  {"beginningPadding", beginningPadding},
                  {"endingPadding", endingPadding},
                  {"mode", o.mode},
                  {"value", o.value}},
                 o.label});
}
MLOperand MLGraphBuilder::reverse(In input, const MLReverseOptions& o) {
  return single({"reverse", {{"input", input}, {"axes", o.axes}}, o.label});
}
MLOperand MLGraphBuilder::scatterElements(In input, In indices, In updates, const MLScatterOptions& o) {
  return single(
      {"scatterElements", {{"input", input}, {"indices", indices}, {"updates", updates}, {"axis", o.axis}}, o.label});
}
MLOperand MLGraphBuilder::scatterND(In input, In indices, In updates, const MLOperatorOptions& o) {
  return single({"scatterND", {{"input", input}, {"indices", indices}, {"updates", updates}}, o.label});
}
MLOperand MLGraphBuilder::slice(In input, const MLIntegers& starts, const MLShape& sizes, const MLSliceOptions& o) {
  return single({"slice", {{"input", input}, {"starts", starts}, {"sizes", sizes}, {"strides", o.strides}}, o.label});
}
std::vector<MLOperand> MLGraphBuilder::split(In input, int64_t count, const MLSplitOptions& o) {
  return apply({"split", {{"input", input}, {"splits", count}, {"axis", o.axis}}, o.label});
}
std::vector<MLOperand> MLGraphBuilder::split(In input, const MLIntegers& splits, const MLSplitOptions& o) {
  return apply({"split", {{"input", input}, {"splits", splits}, {"axis", o.axis}}, o.label});
}
MLOperand MLGraphBuilder::tile(In input, const MLIntegers& repetitions, const MLOperatorOptions& o) {
  return single({"tile", {{"input", input}, {"repetitions", repetitions}}, o.label});
}
MLOperand MLGraphBuilder::transpose(In input, const MLTransposeOptions& o) {
  return single({"transpose", {{"input", input}, {"permutation", o.permutation}}, o.label});
}
MLOperand MLGraphBuilder::triangular(In input, const MLTriangularOptions& o) {
  return single({"triangular", {{"input", input}, {"upper", o.upper}, {"diagonal", o.diagonal}}, o.label});
}

std::vector<MLOperand> MLGraphBuilder::gru(In input, In weight, In recurrentWeight, int64_t steps, int64_t hiddenSize,
                                           const MLGruOptions& o) {
  return apply({"gru",
                {{"input", input},
                 {"weight", weight},
                 {"recurrentWeight", recurrentWeight},
                 {"steps", steps},
                 {"hiddenSize", hiddenSize},
                 {"bias", o.bias},
                 {"recurrentBias", o.recurrentBias},
                 {"initialHiddenState", o.initialHiddenState},
                 {"resetAfter", o.resetAfter},
                 {"returnSequence", o.returnSequence},
                 {"direction", o.direction},
                 {"layout", o.layout},
                 {"activations", o.activations}},
                o.label});
}
MLOperand MLGraphBuilder::gruCell(In input, In weight, In recurrentWeight, In hiddenState, int64_t hiddenSize,
                                  const MLGruCellOptions& o) {
  return single({"gruCell",
                 {{"input", input},
                  {"weight", weight},
                  {"recurrentWeight", recurrentWeight},
                  {"hiddenState", hiddenState},
                  {"hiddenSize", hiddenSize},
                  {"bias", o.bias},
                  {"recurrentBias", o.recurrentBias},
                  {"resetAfter", o.resetAfter},
                  {"layout", o.layout},
                  {"activations", o.activations}},
                 o.label});
}
std::vector<MLOperand> MLGraphBuilder::lstm(In input, In weight, In recurrentWeight, int64_t steps, int64_t hiddenSize,
                                            const MLLstmOptions& o) {
  return apply({"lstm",
                {{"input", input},
                 {"weight", weight},
                 {"recurrentWeight", recurrentWeight},
                 {"steps", steps},
                 {"hiddenSize", hiddenSize},
                 {"bias", o.bias},
                 {"recurrentBias", o.recurrentBias},
                 {"peepholeWeight", o.peepholeWeight},
                 {"initialHiddenState", o.initialHiddenState},
                 {"initialCellState", o.initialCellState},
                 {"returnSequence", o.returnSequence},
                 {"direction", o.direction},
                 {"layout", o.layout},
                 {"activations", o.activations}},
                o.label});
}
std::vector<MLOperand> MLGraphBuilder::lstmCell(In input, In weight, In recurrentWeight, In hiddenState, In cellState,
                                                int64_t hiddenSize, const MLLstmCellOptions& o) {
  return apply({"lstmCell",
                {{"input", input},
                 {"weight", weight},
                 {"recurrentWeight", recurrentWeight},
                 {"hiddenState", hiddenState},
                 {"cellState", cellState},
                 {"hiddenSize", hiddenSize},
                 {"bias", o.bias},
                 {"recurrentBias", o.recurrentBias},
                 {"peepholeWeight", o.peepholeWeight},
                 {"layout", o.layout},
                 {"activations", o.activations}},
                o.label});
}

}  // namespace tensorweld::webnn
