#include "passes/fixture.h"

#include <algorithm>
#include <random>

#include "backend/cpu/evaluate.h"
#include "ir/printer.h"
#include "passes/passes.h"

namespace tensorweld {
namespace {

/// Floats are in [-1, 1), and the others are 0 or 1.
std::vector<cpu::Tensor> random_tensors(const std::vector<Graph::Named>& ports, const Bindings& bindings,
                                        std::mt19937& random) {
  std::vector<cpu::Tensor> tensors;
  for (const auto& [name, port] : ports) {
    const cpu::Tensor values(DType::Float64, evaluate(port->shape, bindings));
    std::generate_n(values.data<double>(), values.elements(), [&] {
      return is_float(port->dtype) ? std::uniform_real_distribution(-1.0, 1.0)(random)
                                   : static_cast<double>(random() % 2);
    });
    tensors.push_back(values.clone(port->dtype));
  }
  return tensors;
}

void expect_close(const cpu::Tensor& actual, const cpu::Tensor& expected) {
  ASSERT_EQ(actual.shape(), expected.shape());
  const cpu::Tensor wide_actual = actual.clone(DType::Float64);
  const cpu::Tensor wide_expected = expected.clone(DType::Float64);
  const std::span values(wide_expected.data<double>(), expected.elements());
  double largest = 0;
  for (double value : values) largest = std::max(largest, std::abs(value));
  const double tolerance = !is_float(expected.dtype()) ? 0 : is_narrow_float(expected.dtype()) ? 4e-3 : 1e-5;
  for (size_t i = 0; i < values.size(); ++i) {
    ASSERT_NEAR(wide_actual.data<double>()[i], values[i], tolerance * largest) << "at element " << i;
  }
}

Graph expanded(const Graph& graph) {
  return expand_composites(graph, [](const Node&) { return false; });
}

}  // namespace

Value PassTest::linear(Value x, int64_t outputs, bool biased) {
  Value product = b.matmul(x, b.transpose(weight({outputs, x->dim(-1)}, x->dtype), {1, 0}));
  return biased ? b.add(product, weight({outputs}, x->dtype)) : product;
}

Value PassTest::convolution(Value x, int64_t outputs) {
  const Window window{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
  Value filter = b.transpose(weight({outputs, x->dim(1), 3, 3}, x->dtype), {0, 2, 3, 1});
  return b.transpose(b.convolution(b.transpose(x, {0, 2, 3, 1}), filter, window, 1), {0, 3, 1, 2});
}

Value PassTest::batch_norm(Value x) {
  const auto per_channel = [&] { return b.reshape(weight({x->dim(1)}), {x->dim(1), 1, 1}); };
  Value scaled = b.mul(b.cast(x, DType::Float32), per_channel());
  return b.cast(b.add(scaled, per_channel()), x->dtype);
}

void PassTest::optimize_and_compare(const std::vector<Value>& outputs) {
  for (Value value : outputs) source_.add_output("output", value);
  optimized_ = remove_dead_nodes(source_);
  optimize(optimized_);
  std::mt19937 random(1);
  for (const Bindings& bindings : {Bindings{{"batch", 3}, {"length", 7}}, Bindings{{"batch", 1}, {"length", 1}}}) {
    const auto inputs = random_tensors(source_.inputs(), bindings, random);
    const auto weights = random_tensors(source_.weights(), bindings, random);
    const auto expected = cpu::evaluate(expanded(source_), inputs, weights, bindings);
    const auto actual = cpu::evaluate(expanded(optimized_), inputs, weights, bindings);
    for (size_t i = 0; i < expected.size(); ++i) expect_close(actual[i], expected[i]);
  }
}

std::vector<Value> PassTest::find(std::string_view name) const {
  std::vector<Value> found = optimized_.nodes();
  std::erase_if(found, [&](Value node) { return node->stage != Stage::Call || name_of(*node) != name; });
  return found;
}

void PassTest::TearDown() {
  if (HasFailure()) ADD_FAILURE() << "source:\n" << to_string(source_) << "optimised:\n" << to_string(optimized_);
}

}  // namespace tensorweld
