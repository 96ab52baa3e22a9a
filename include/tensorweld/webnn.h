// The W3C Web Neural Network API, under the specification's names. A call that gives a promise there blocks here.
//
// Contexts, tensors and graphs are handles: copies refer to one object, which any thread may use.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "tensorweld/report.h"
#include "tensorweld/webnn_types.h"

namespace tensorweld::webnn {

struct ContextState;
struct GraphState;
struct TensorState;
struct Operation;

/// Memory on a context's device. It starts as zeros.
class TENSORWELD_API MLTensor {
 public:
  MLOperandDataType dataType() const;
  MLIntegers shape() const;
  bool readable() const;
  bool writable() const;
  bool constant() const;
  void destroy();

 private:
  friend class MLContext;
  friend class MLGraphBuilder;
  explicit MLTensor(std::shared_ptr<TensorState> state) : state_(std::move(state)) {}

  std::shared_ptr<TensorState> state_;
};
using MLNamedTensors = std::map<std::string, MLTensor>;

class TENSORWELD_API MLGraph {
 public:
  using Descriptors = std::vector<std::pair<std::string, MLOperandDescriptor>>;

  explicit MLGraph(std::shared_ptr<GraphState> state) : state_(std::move(state)) {}
  GraphState& state() const { return *state_; }

  /// The inputs that the outputs depend on, in the order of their declaration.
  const Descriptors& inputs() const;
  const Descriptors& outputs() const;
  size_t operandCount() const;
  size_t operationCount() const;
  void destroy();

  /// Reads rustnn's text or JSON. Weights are sought beside the file unless their paths are given. The graph belongs to
  /// no context, and is compiled when one first runs it.
  static MLGraph load(const std::filesystem::path& path, const std::filesystem::path& manifest = {},
                      const std::filesystem::path& weights = {});
  /// One file, with the constants inside.
  void saveJson(const std::filesystem::path& path) const;
  /// Writes `toText()`, and the constants to `<stem>.safetensors`.
  void saveText(const std::filesystem::path& path) const;
  /// A model too large for one file keeps its constants in `<path>.data`.
  void saveOnnx(const std::filesystem::path& path) const;
  std::string toText() const;
  std::string toGraphviz() const;

 private:
  std::shared_ptr<GraphState> state_;
};

struct MLContextOptions {
  std::string powerPreference = "default";
  bool accelerated = true;
  /// Beyond the specification: "fastest", or the name of a back end, which then runs the graphs or fails.
  std::string backend = "auto";
};

/// Calls on one context take effect in the order in which they are made.
class TENSORWELD_API MLContext {
 public:
  /// The specification's `ml.createContext`.
  explicit MLContext(const MLContextOptions& options = {});

  /// Whether a GPU runs the graphs.
  bool accelerated() const;
  /// The back end that a graph is offered to first. `report` names the one that took it.
  std::string backend() const;
  /// Why the device was chosen.
  const std::string& reason() const;
  MLOpSupportLimits opSupportLimits() const;

  MLTensor createTensor(const MLTensorDescriptor& descriptor);
  MLTensor createConstantTensor(const MLOperandDescriptor& descriptor, std::span<const std::byte> inputData);
  void writeTensor(const MLTensor& tensor, std::span<const std::byte> inputData);
  /// Waits for the calls before it.
  void readTensor(const MLTensor& tensor, std::span<std::byte> outputData);
  std::vector<std::byte> readTensor(const MLTensor& tensor);
  /// For graphs with dynamic dimensions. A tensor that outgrows its capacity becomes zeros.
  void resizeTensor(const MLTensor& tensor, const MLIntegers& shape);
  /// Makes room for `maxShape`, and keeps the contents.
  void setTensorCapacity(const MLTensor& tensor, const MLIntegers& maxShape);

  /// On a GPU this queues the work and returns.
  void dispatch(const MLGraph& graph, const MLNamedTensors& inputs, const MLNamedTensors& outputs);

  /// Values in host memory.
  struct HostInput {
    MLIntegers shape;
    std::span<const std::byte> data;
  };
  /// Checks the inputs, which come in the graph's order, and gives the shapes of its outputs for them.
  std::vector<MLIntegers> outputShapes(const MLGraph& graph, std::span<const HostInput> inputs);
  /// Runs a graph on host memory, and waits. Inputs and outputs come in the graph's order, and must not overlap.
  void compute(const MLGraph& graph, std::span<const HostInput> inputs, std::span<const std::span<std::byte>> outputs);
  /// The kernels and the memory of a graph on this context.
  Report report(const MLGraph& graph);

  /// Destroys its tensors and graphs too.
  void destroy();
  bool lost() const;

 private:
  friend class MLGraphBuilder;

  std::shared_ptr<ContextState> state_;
};

/// Builds one graph, on one thread at a time. An invalid call throws TypeError, and leaves the builder as it was.
class TENSORWELD_API MLGraphBuilder {
  using In = const MLOperand&;
  using Operands = std::vector<MLOperand>;

 public:
  explicit MLGraphBuilder(const MLContext& context);
  /// Builds a graph that belongs to no context, and is compiled when one first runs it.
  MLGraphBuilder();
  MLGraphBuilder(MLGraphBuilder&&) noexcept;
  MLGraphBuilder& operator=(MLGraphBuilder&&) noexcept;
  ~MLGraphBuilder();

  MLOperand input(std::string name, const MLOperandDescriptor& descriptor);
  /// Copies the buffer.
  MLOperand constant(const MLOperandDescriptor& descriptor, std::span<const std::byte> buffer);
  MLOperand constant(MLOperandDataType dataType, MLNumber value);
  MLOperand constant(const MLTensor& tensor);
  /// Compiles the graph, and uses the builder up.
  MLGraph build(const MLNamedOperands& outputs);
  /// The graph so far, not compiled and of no context. The builder stays usable.
  MLGraph snapshot(const MLNamedOperands& outputs) const;

  // Element-wise
  MLOperand add(In a, In b, const MLOperatorOptions& options = {});
  MLOperand sub(In a, In b, const MLOperatorOptions& options = {});
  MLOperand mul(In a, In b, const MLOperatorOptions& options = {});
  MLOperand div(In a, In b, const MLOperatorOptions& options = {});
  MLOperand max(In a, In b, const MLOperatorOptions& options = {});
  MLOperand min(In a, In b, const MLOperatorOptions& options = {});
  MLOperand pow(In a, In b, const MLOperatorOptions& options = {});
  MLOperand equal(In a, In b, const MLOperatorOptions& options = {});
  MLOperand notEqual(In a, In b, const MLOperatorOptions& options = {});
  MLOperand greater(In a, In b, const MLOperatorOptions& options = {});
  MLOperand greaterOrEqual(In a, In b, const MLOperatorOptions& options = {});
  MLOperand lesser(In a, In b, const MLOperatorOptions& options = {});
  MLOperand lesserOrEqual(In a, In b, const MLOperatorOptions& options = {});
  MLOperand logicalAnd(In a, In b, const MLOperatorOptions& options = {});
  MLOperand logicalOr(In a, In b, const MLOperatorOptions& options = {});
  MLOperand logicalXor(In a, In b, const MLOperatorOptions& options = {});
  MLOperand logicalNot(In a, const MLOperatorOptions& options = {});
  MLOperand isNaN(In a, const MLOperatorOptions& options = {});
  MLOperand isInfinite(In a, const MLOperatorOptions& options = {});
  MLOperand abs(In input, const MLOperatorOptions& options = {});
  MLOperand ceil(In input, const MLOperatorOptions& options = {});
  MLOperand cos(In input, const MLOperatorOptions& options = {});
  MLOperand erf(In input, const MLOperatorOptions& options = {});
  MLOperand exp(In input, const MLOperatorOptions& options = {});
  MLOperand floor(In input, const MLOperatorOptions& options = {});
  MLOperand identity(In input, const MLOperatorOptions& options = {});
  MLOperand log(In input, const MLOperatorOptions& options = {});
  MLOperand neg(In input, const MLOperatorOptions& options = {});
  MLOperand reciprocal(In input, const MLOperatorOptions& options = {});
  MLOperand roundEven(In input, const MLOperatorOptions& options = {});
  MLOperand sign(In input, const MLOperatorOptions& options = {});
  MLOperand sin(In input, const MLOperatorOptions& options = {});
  MLOperand sqrt(In input, const MLOperatorOptions& options = {});
  MLOperand tan(In input, const MLOperatorOptions& options = {});
  MLOperand cast(In input, MLOperandDataType dataType, const MLOperatorOptions& options = {});
  MLOperand where(In condition, In trueValue, In falseValue, const MLOperatorOptions& options = {});
  MLOperand quantizeLinear(In input, In scale, In zeroPoint, const MLOperatorOptions& options = {});
  MLOperand dequantizeLinear(In input, In scale, In zeroPoint, const MLOperatorOptions& options = {});

  // Activations
  MLOperand gelu(In input, const MLOperatorOptions& options = {});
  MLOperand hardSwish(In input, const MLOperatorOptions& options = {});
  MLOperand relu(In input, const MLOperatorOptions& options = {});
  MLOperand sigmoid(In input, const MLOperatorOptions& options = {});
  MLOperand softplus(In input, const MLOperatorOptions& options = {});
  MLOperand softsign(In input, const MLOperatorOptions& options = {});
  MLOperand tanh(In input, const MLOperatorOptions& options = {});
  MLOperand clamp(In input, const MLClampOptions& options = {});
  MLOperand elu(In input, const MLEluOptions& options = {});
  MLOperand hardSigmoid(In input, const MLHardSigmoidOptions& options = {});
  MLOperand leakyRelu(In input, const MLLeakyReluOptions& options = {});
  MLOperand linear(In input, const MLLinearOptions& options = {});
  MLOperand prelu(In input, In slope, const MLOperatorOptions& options = {});
  MLOperand softmax(In input, int64_t axis, const MLOperatorOptions& options = {});

  // Reductions
  MLOperand reduceL1(In input, const MLReduceOptions& options = {});
  MLOperand reduceL2(In input, const MLReduceOptions& options = {});
  MLOperand reduceLogSum(In input, const MLReduceOptions& options = {});
  MLOperand reduceLogSumExp(In input, const MLReduceOptions& options = {});
  MLOperand reduceMax(In input, const MLReduceOptions& options = {});
  MLOperand reduceMean(In input, const MLReduceOptions& options = {});
  MLOperand reduceMin(In input, const MLReduceOptions& options = {});
  MLOperand reduceProduct(In input, const MLReduceOptions& options = {});
  MLOperand reduceSum(In input, const MLReduceOptions& options = {});
  MLOperand reduceSumSquare(In input, const MLReduceOptions& options = {});
  MLOperand argMin(In input, int64_t axis, const MLArgMinMaxOptions& options = {});
  MLOperand argMax(In input, int64_t axis, const MLArgMinMaxOptions& options = {});
  MLOperand cumulativeSum(In input, int64_t axis, const MLCumulativeSumOptions& options = {});

  // Products and normalisations
  MLOperand matmul(In a, In b, const MLOperatorOptions& options = {});
  MLOperand gemm(In a, In b, const MLGemmOptions& options = {});
  MLOperand batchNormalization(In input, In mean, In variance, const MLBatchNormalizationOptions& options = {});
  MLOperand instanceNormalization(In input, const MLInstanceNormalizationOptions& options = {});
  MLOperand layerNormalization(In input, const MLLayerNormalizationOptions& options = {});

  // Images
  MLOperand conv2d(In input, In filter, const MLConv2dOptions& options = {});
  MLOperand convTranspose2d(In input, In filter, const MLConvTranspose2dOptions& options = {});
  MLOperand averagePool2d(In input, const MLPool2dOptions& options = {});
  MLOperand l2Pool2d(In input, const MLPool2dOptions& options = {});
  MLOperand maxPool2d(In input, const MLPool2dOptions& options = {});
  MLOperand resample2d(In input, const MLResample2dOptions& options = {});

  // Data movement. Negative indices count from the end, and those still outside are clamped.
  MLOperand concat(const Operands& inputs, int64_t axis, const MLOperatorOptions& options = {});
  MLOperand expand(In input, const MLShape& newShape, const MLOperatorOptions& options = {});
  MLOperand reshape(In input, const MLShape& newShape, const MLOperatorOptions& options = {});
  MLOperand gather(In input, In indices, const MLGatherOptions& options = {});
  MLOperand gatherElements(In input, In indices, const MLGatherOptions& options = {});
  MLOperand gatherND(In input, In indices, const MLOperatorOptions& options = {});
  MLOperand pad(In input, const MLIntegers& beginningPadding, const MLIntegers& endingPadding,
                const MLPadOptions& options = {});
  MLOperand reverse(In input, const MLReverseOptions& options = {});
  MLOperand scatterElements(In input, In indices, In updates, const MLScatterOptions& options = {});
  MLOperand scatterND(In input, In indices, In updates, const MLOperatorOptions& options = {});
  MLOperand slice(In input, const MLIntegers& starts, const MLShape& sizes, const MLSliceOptions& options = {});
  Operands split(In input, int64_t count, const MLSplitOptions& options = {});
  Operands split(In input, const MLIntegers& splits, const MLSplitOptions& options = {});
  MLOperand tile(In input, const MLIntegers& repetitions, const MLOperatorOptions& options = {});
  MLOperand transpose(In input, const MLTransposeOptions& options = {});
  MLOperand triangular(In input, const MLTriangularOptions& options = {});

  // Recurrent networks
  Operands gru(In input, In weight, In recurrentWeight, int64_t steps, int64_t hiddenSize,
               const MLGruOptions& options = {});
  MLOperand gruCell(In input, In weight, In recurrentWeight, In hiddenState, int64_t hiddenSize,
                    const MLGruCellOptions& options = {});
  Operands lstm(In input, In weight, In recurrentWeight, int64_t steps, int64_t hiddenSize,
                const MLLstmOptions& options = {});
  Operands lstmCell(In input, In weight, In recurrentWeight, In hiddenState, In cellState, int64_t hiddenSize,
                    const MLLstmCellOptions& options = {});

  /// Any operator by name, for bindings.
  Operands apply(Operation operation);

 private:
  MLOperand single(Operation operation);
  Recorder& recorder() const;

  std::shared_ptr<ContextState> context_;
  std::unique_ptr<Recorder> recorder_;
};

}  // namespace tensorweld::webnn
