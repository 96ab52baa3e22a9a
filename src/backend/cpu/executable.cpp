#include "backend/cpu/executable.h"

#include <mutex>

#include "backend/cpu/evaluate.h"
#include "base/error.h"
#include "ir/printer.h"

namespace tensorweld::cpu {
namespace {

Tensor borrow(Value value, const void* data, const Bindings& sizes) {
  return Tensor::borrow(value->dtype, tensorweld::evaluate(value->shape, sizes), data);
}

std::vector<Tensor> borrow_weights(const Graph& graph, std::span<const WeightData> weights) {
  if (weights.size() != graph.weights().size()) {
    throw InternalError("expected {} weights, got {}", graph.weights().size(), weights.size());
  }
  std::vector<Tensor> tensors;
  for (const auto& [name, value] : graph.weights()) {
    const WeightData& weight = weights[tensors.size()];
    if (weight.on_gpu) throw UserError("the CPU back end expected weight '{}' in host memory, got it on a GPU", name);
    const Tensor values = borrow(value, weight.data, {});
    tensors.push_back(weight.stamp != 0 ? Tensor::shared_copy(values, weight.stamp) : values);
  }
  return tensors;
}

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(Graph graph, std::span<const WeightData> weights)
      : graph_(std::move(graph)), program_(prepare(weights)) {}

  void run(const Call& call) override { execute(call, nullptr); }
  void synchronize() override {}

  ExecutableSummary summary() const override {
    ExecutableSummary summary{.device = "cpu"};
    const auto program = current();
    for (Value node : program->steps()) {
      StepSummary step{std::string(name_of(*node)), formatted("{} {}", node->dtype, to_string(node->shape))};
      if (!node->layer.empty()) step.layers.push_back(node->layer);
      summary.steps.push_back(std::move(step));
    }
    for (const Tensor& tensor : program->prepared()) {
      if (tensor.data() != nullptr) summary.weight_bytes += tensor.distinct().elements() * byte_size(tensor.dtype());
    }
    return summary;
  }

  std::vector<double> profile(const Call& call) override {
    std::vector<double> microseconds;
    execute(call, &microseconds);
    return microseconds;
  }

  bool refit(std::span<const WeightData> weights) override {
    auto program = prepare(weights);
    const std::lock_guard lock(mutex_);
    program_.swap(program);
    return true;
  }

 private:
  std::shared_ptr<const Program> prepare(std::span<const WeightData> weights) const {
    return std::make_shared<Program>(graph_, borrow_weights(graph_, weights));
  }

  /// A call keeps the weights that it began with.
  std::shared_ptr<const Program> current() const {
    const std::lock_guard lock(mutex_);
    return program_;
  }

  void execute(const Call& call, std::vector<double>* microseconds) const {
    const auto program = current();
    std::vector<Tensor> inputs;
    for (const auto& [name, value] : graph_.inputs()) {
      inputs.push_back(borrow(value, call.inputs[inputs.size()], call.sizes));
    }
    std::vector<Tensor> results = program->run(inputs, call.sizes, microseconds);

    const size_t outputs = graph_.outputs().size();
    for (size_t i = 0; i < outputs; ++i) {
      borrow(graph_.outputs()[i].value, call.outputs[i], call.sizes).assign(results[i]);
    }

    const std::span updates = std::span(results).subspan(outputs);
    // A new value may be a view of an input that is about to be overwritten.
    for (Tensor& update : updates) {
      if (update.is_borrowed()) update = update.clone();
    }
    for (size_t i = 0; i < updates.size(); ++i) {
      inputs[graph_.updates()[i].input->as<op::Input>()->index].assign(updates[i]);
    }
  }

  Graph graph_;
  mutable std::mutex mutex_;
  std::shared_ptr<const Program> program_;
};

}  // namespace

std::unique_ptr<Executable> build(Graph graph, std::span<const WeightData> weights) {
  return std::make_unique<CpuExecutable>(std::move(graph), weights);
}

}  // namespace tensorweld::cpu
