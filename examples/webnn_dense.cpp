// Builds a dense layer with the WebNN API, and runs it on the GPU if there is one.
#include <tensorweld/webnn.h>

#include <array>
#include <iostream>

int main() {
  using namespace tensorweld::webnn;
  constexpr auto kFloat = MLOperandDataType::Float32;
  const std::array<float, 6> weights{1, 2, 3, -1, -1, -1};
  const std::array<float, 6> rows{1, 2, 3, 4, 5, 6};

  MLContext context({.powerPreference = "high-performance"});
  MLGraphBuilder builder(context);
  const MLOperand x = builder.input("x", {kFloat, {2, 3}});
  const MLOperand w = builder.constant({kFloat, {2, 3}}, std::as_bytes(std::span(weights)));
  const MLGraph graph =
      builder.build({{"y", builder.relu(builder.gemm(x, w, {.bTranspose = true, .label = "dense"}))}});

  const MLTensor input = context.createTensor({.dataType = kFloat, .shape = {2, 3}, .writable = true});
  const MLTensor output = context.createTensor({.dataType = kFloat, .shape = {2, 2}, .readable = true});
  context.writeTensor(input, std::as_bytes(std::span(rows)));
  context.dispatch(graph, {{"x", input}}, {{"y", output}});
  std::array<float, 4> y{};
  context.readTensor(output, std::as_writable_bytes(std::span(y)));

  std::cout << (context.accelerated() ? "GPU:" : "CPU:");
  for (const float value : y) std::cout << ' ' << value;
  std::cout << '\n';
}
