// The value types of the WebNN API: descriptors, operands, each operator's options, limits and errors.
//
// Enumerations other than the data type are the specification's strings. An absent list takes the specification's
// default.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "tensorweld/error.h"

namespace tensorweld::webnn {

/// An argument is not valid.
class TENSORWELD_API TypeError : public Error {
 public:
  using Error::Error;
};
/// The object is destroyed or used up, or was not made for this use.
class TENSORWELD_API InvalidStateError : public Error {
 public:
  using Error::Error;
};
/// A valid request cannot be met on this machine.
class TENSORWELD_API OperationError : public Error {
 public:
  using Error::Error;
};
/// A graph file cannot be read or written.
class TENSORWELD_API DataError : public Error {
 public:
  using Error::Error;
};

/// In memory two 4-bit elements share a byte, the first in the low half.
enum class MLOperandDataType : uint8_t {
  Float32,
  Float16,
  Int32,
  UInt32,
  Int64,
  UInt64,
  Int8,
  UInt8,
  Int4,
  UInt4,
  BFloat16,
};

/// A fixed size, or a named one that varies from call to call up to `size`.
struct MLDimension {
  MLDimension(int64_t fixed) : size(fixed) {}  // NOLINT(google-explicit-constructor): shapes are lists of integers.
  MLDimension(std::string name, int64_t maxSize) : size(maxSize), name(std::move(name)) {}
  bool isDynamic() const { return !name.empty(); }
  bool operator==(const MLDimension&) const = default;

  int64_t size;
  std::string name;
};
using MLShape = std::vector<MLDimension>;
using MLIntegers = std::vector<int64_t>;
/// It takes on a tensor's data type, saturating if that is an integer type.
using MLNumber = std::variant<int64_t, uint64_t, double>;

struct MLOperandDescriptor {
  MLOperandDataType dataType;
  MLShape shape;
};

struct MLTensorDescriptor {
  MLOperandDataType dataType;
  MLIntegers shape;
  bool readable = false;
  bool writable = false;
};

class Recorder;

/// A value in a graph that is being built.
class TENSORWELD_API MLOperand {
 public:
  MLOperandDataType dataType() const { return descriptor_.dataType; }
  const MLShape& shape() const { return descriptor_.shape; }
  const MLOperandDescriptor& descriptor() const { return descriptor_; }
  /// An input's name. Empty for other operands.
  const std::string& name() const { return name_; }
  /// Its place among its builder's operands.
  size_t index() const { return index_; }

 private:
  friend class Recorder;
  MLOperand(MLOperandDescriptor descriptor, uint64_t builder, size_t index, std::string name = {})
      : descriptor_(std::move(descriptor)), builder_(builder), index_(index), name_(std::move(name)) {}

  MLOperandDescriptor descriptor_;
  uint64_t builder_;
  size_t index_;
  std::string name_;
};
using MLNamedOperands = std::vector<std::pair<std::string, MLOperand>>;

struct MLTensorLimits {
  std::vector<MLOperandDataType> dataTypes;
  struct {
    int min, max;
  } rankRange;
};

struct MLOpSupportLimits {
  std::string preferredInputLayout;
  int64_t maxTensorByteLength;
  MLTensorLimits input, constant, output;
  /// By operator, then by operand: `operators.at("conv2d").at("filter")`.
  std::map<std::string, std::map<std::string, MLTensorLimits>> operators;
};

struct MLOperatorOptions {
  std::string label;
};

struct MLArgMinMaxOptions {
  bool keepDimensions = false;
  MLOperandDataType outputDataType = MLOperandDataType::Int32;
  std::string label;
};

struct MLBatchNormalizationOptions {
  std::optional<MLOperand> scale, bias;
  int64_t axis = 1;
  double epsilon = 1e-5;
  std::string label;
};

struct MLClampOptions {
  std::optional<MLNumber> minValue, maxValue;
  std::string label;
};

struct MLConv2dOptions {
  std::optional<MLIntegers> padding, strides, dilations;
  int64_t groups = 1;
  std::string inputLayout = "nchw";
  std::string filterLayout = "oihw";
  std::optional<MLOperand> bias;
  std::string label;
};

struct MLConvTranspose2dOptions {
  std::optional<MLIntegers> padding, strides, dilations, outputPadding, outputSizes;
  int64_t groups = 1;
  std::string inputLayout = "nchw";
  std::string filterLayout = "iohw";
  std::optional<MLOperand> bias;
  std::string label;
};

struct MLCumulativeSumOptions {
  bool exclusive = false;
  bool reversed = false;
  std::string label;
};

struct MLEluOptions {
  double alpha = 1;
  std::string label;
};

struct MLGatherOptions {
  int64_t axis = 0;
  std::string label;
};
using MLScatterOptions = MLGatherOptions;
using MLSplitOptions = MLGatherOptions;

struct MLGemmOptions {
  std::optional<MLOperand> c;
  double alpha = 1;
  double beta = 1;
  bool aTranspose = false;
  bool bTranspose = false;
  std::string label;
};

struct MLGruOptions {
  std::optional<MLOperand> bias, recurrentBias, initialHiddenState;
  bool resetAfter = true;
  bool returnSequence = false;
  std::string direction = "forward";
  std::string layout = "zrn";
  std::optional<std::vector<std::string>> activations;
  std::string label;
};

struct MLGruCellOptions {
  std::optional<MLOperand> bias, recurrentBias;
  bool resetAfter = true;
  std::string layout = "zrn";
  std::optional<std::vector<std::string>> activations;
  std::string label;
};

struct MLHardSigmoidOptions {
  double alpha = 0.2;
  double beta = 0.5;
  std::string label;
};

struct MLInstanceNormalizationOptions {
  std::optional<MLOperand> scale, bias;
  double epsilon = 1e-5;
  std::string layout = "nchw";
  std::string label;
};

struct MLLayerNormalizationOptions {
  std::optional<MLOperand> scale, bias;
  std::optional<MLIntegers> axes;
  double epsilon = 1e-5;
  std::string label;
};

struct MLLeakyReluOptions {
  double alpha = 0.01;
  std::string label;
};

struct MLLinearOptions {
  double alpha = 1;
  double beta = 0;
  std::string label;
};

struct MLLstmOptions {
  std::optional<MLOperand> bias, recurrentBias, peepholeWeight, initialHiddenState, initialCellState;
  bool returnSequence = false;
  std::string direction = "forward";
  std::string layout = "iofg";
  std::optional<std::vector<std::string>> activations;
  std::string label;
};

struct MLLstmCellOptions {
  std::optional<MLOperand> bias, recurrentBias, peepholeWeight;
  std::string layout = "iofg";
  std::optional<std::vector<std::string>> activations;
  std::string label;
};

struct MLPadOptions {
  std::string mode = "constant";
  MLNumber value = 0.0;
  std::string label;
};

struct MLPool2dOptions {
  std::optional<MLIntegers> windowDimensions, padding, strides, dilations;
  std::string layout = "nchw";
  std::string outputShapeRounding = "floor";
  std::optional<MLIntegers> outputSizes;
  std::string label;
};

struct MLReduceOptions {
  std::optional<MLIntegers> axes;
  bool keepDimensions = false;
  std::string label;
};

struct MLResample2dOptions {
  std::string mode = "nearest-neighbor";
  std::optional<std::vector<double>> scales;
  std::optional<MLIntegers> sizes, axes;
  std::string label;
};

struct MLReverseOptions {
  std::optional<MLIntegers> axes;
  std::string label;
};

struct MLSliceOptions {
  std::optional<MLIntegers> strides;
  std::string label;
};

struct MLTransposeOptions {
  std::optional<MLIntegers> permutation;
  std::string label;
};

struct MLTriangularOptions {
  bool upper = true;
  int64_t diagonal = 0;
  std::string label;
};

}  // namespace tensorweld::webnn
