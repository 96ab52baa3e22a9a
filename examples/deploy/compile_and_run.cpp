// Compiles a model that has one float32 input and one float32 output, saves the engine, and runs it on the values
// 1, 2, 3...
// Usage: compile_and_run MODEL.onnx MODEL.weld
#include <tensorweld/compile.h>

#include <functional>
#include <iostream>
#include <numeric>

namespace {

size_t element_count(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies{});
}

void compile_and_run(const char* model, const char* saved) {
  tensorweld::Engine engine = tensorweld::compile(model);
  engine.save(saved);

  std::vector<int64_t> shape;
  for (const tensorweld::Dimension& size : engine.inputs().at(0).dimensions) shape.push_back(size.typical);
  std::vector<float> values(element_count(shape));
  std::iota(values.begin(), values.end(), 1.0F);
  const tensorweld::TensorView input{values.data(), tensorweld::DType::Float32, shape, tensorweld::Device()};

  // The engine asks for each output's memory once it knows the shape, even where that depends on the data.
  std::vector<float> results;
  engine.run({&input, 1}, [&](size_t /*output*/, std::span<const int64_t> result_shape) {
    results.resize(element_count(result_shape));
    return tensorweld::TensorView{results.data(), tensorweld::DType::Float32, result_shape, tensorweld::Device()};
  });

  std::cout << engine.outputs().at(0).name << " on " << engine.device().to_string() << ":";
  for (const float result : results) std::cout << " " << result;
  std::cout << "\n";
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "Usage: compile_and_run MODEL.onnx MODEL.weld\n";
    return 2;
  }
  compile_and_run(argv[1], argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
