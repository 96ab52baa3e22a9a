#include "tensorweld/c_api.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <memory_resource>

#include "base/error.h"
#include "base/files.h"
#include "c_api/handle.h"
#include "engine/engine_file.h"
#include "engine/layout.h"
#include "ir/dtype.h"

namespace tensorweld {
namespace {

constexpr std::pair<tensorweld_dtype, DType> kDTypes[] = {
    {TENSORWELD_FLOAT32, DType::Float32},   {TENSORWELD_FLOAT16, DType::Float16}, {TENSORWELD_INT64, DType::Int64},
    {TENSORWELD_BFLOAT16, DType::BFloat16}, {TENSORWELD_UINT8, DType::UInt8},     {TENSORWELD_INT8, DType::Int8},
    {TENSORWELD_UINT16, DType::UInt16},     {TENSORWELD_INT16, DType::Int16},     {TENSORWELD_INT32, DType::Int32},
    {TENSORWELD_BOOL, DType::Bool},         {TENSORWELD_FLOAT64, DType::Float64}, {TENSORWELD_UINT32, DType::UInt32},
    {TENSORWELD_UINT64, DType::UInt64},
};

DType from_c(tensorweld_dtype number) {
  const auto* found = std::ranges::find(kDTypes, number, &std::pair<tensorweld_dtype, DType>::first);
  if (found == std::end(kDTypes)) throw UserError("expected a tensorweld_dtype, got {}", number);
  return found->second;
}

tensorweld_dtype to_c(DType dtype) {
  const auto* found = std::ranges::find(kDTypes, dtype, &std::pair<tensorweld_dtype, DType>::second);
  if (found == std::end(kDTypes)) throw UserError("the C interface has no name for the dtype {}", dtype);
  return found->first;
}

/// TENSORWELD_UNBOUNDED for what no memory could hold.
int64_t most_bytes(DType dtype, std::span<const int64_t> shape) {
  try {
    return static_cast<int64_t>(byte_count(dtype, shape));
  } catch (const UserError&) {
    return TENSORWELD_UNBOUNDED;
  }
}

}  // namespace

/// A TensorInfo as C sees it. It points into itself and into the engine.
struct Description {
  explicit Description(const TensorInfo& tensor) {
    for (const Dimension& size : tensor.dimensions) {
      least.push_back(size.min);
      typical.push_back(size.typical);
      most.push_back(size.max);
      names.push_back(size.text.c_str());
    }
    info = {tensor.name.c_str(),
            to_c(tensor.dtype),
            static_cast<int32_t>(names.size()),
            least.data(),
            typical.data(),
            most.data(),
            names.data(),
            tensor.order.data(),
            most_bytes(tensor.dtype, most),
            tensor.updated ? 1 : 0,
            tensor.depends_on_data ? 1 : 0};
  }

  std::vector<int64_t> least, typical, most;
  std::vector<const char*> names;
  tensorweld_tensor_info info{};
};

namespace {

class OutputTooSmall : public UserError {
 public:
  using UserError::UserError;
};

thread_local std::string last_error;

template <class Body>
tensorweld_status guarded(const Body& body) noexcept {
  try {
    body();
    return TENSORWELD_OK;
  } catch (const OutputTooSmall& error) {
    last_error = error.what();
    return TENSORWELD_OUTPUT_TOO_SMALL;
  } catch (const std::exception& error) {
    last_error = error.what();
    return TENSORWELD_ERROR;
  }
}

template <class T>
T* required(T* pointer, std::string_view what) {
  if (pointer == nullptr) throw UserError("expected {}, got a null pointer", what);
  return pointer;
}

TensorView view_of(const Engine& engine, const void* data, tensorweld_memory memory, DType dtype,
                   std::span<const int64_t> shape, const int64_t* strides) {
  if (memory < TENSORWELD_HOST || memory > TENSORWELD_DEVICE)
    throw UserError("expected a tensorweld_memory, got {}", memory);
  const Device device = memory == TENSORWELD_DEVICE ? Device{Device::Kind::Cuda, engine.device().index} : Device{};
  return {const_cast<void*>(data),    dtype, shape, device, {strides, strides != nullptr ? shape.size() : 0},
          memory == TENSORWELD_PINNED};
}

/// The views of a call's inputs, on the stack unless there are very many.
class Inputs {
 public:
  Inputs(const Engine& engine, const tensorweld_input* inputs, size_t count) {
    if (count != engine.inputs().size()) throw UserError("expected {} inputs, got {}", engine.inputs().size(), count);
    views_.reserve(count);
    for (const tensorweld_input& input : std::span(count == 0 ? nullptr : required(inputs, "inputs"), count)) {
      const TensorInfo& info = engine.inputs()[views_.size()];
      if (input.rank != std::ssize(info.order)) {
        throw UserError("input '{}': expected the rank {}, got {}", info.name, info.order.size(), input.rank);
      }
      const std::span shape(input.rank == 0 ? nullptr : required(input.shape, "a shape"), info.order.size());
      views_.push_back(view_of(engine, input.data, input.memory, from_c(input.dtype), shape, input.strides));
    }
  }

  std::span<const TensorView> views() const { return views_; }

 private:
  std::array<std::byte, 2048> stack_;
  std::pmr::monotonic_buffer_resource arena_{stack_.data(), stack_.size()};
  std::pmr::vector<TensorView> views_{&arena_};
};

void check_outputs(const Engine& engine, const tensorweld_output* outputs, size_t count) {
  if (count != engine.outputs().size()) throw UserError("expected {} outputs, got {}", engine.outputs().size(), count);
  if (count != 0) required(outputs, "outputs");
}

/// The bytes from a tensor's first element to the end of its last.
double extent_of(const TensorView& tensor) {
  const size_t dense = byte_count(tensor.dtype, tensor.shape);
  if (tensor.strides.empty() || dense == 0) return static_cast<double>(dense);
  double last = 0;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.strides[axis] < 0) throw UserError("an output cannot have a negative stride");
    last += static_cast<double>(tensor.shape[axis] - 1) * static_cast<double>(tensor.strides[axis]);
  }
  return (last + 1) * byte_size(tensor.dtype);
}

TensorView place(const Engine& engine, const TensorInfo& info, const tensorweld_output& output,
                 std::span<const int64_t> shape) {
  if (output.shape != nullptr) std::ranges::copy(shape, output.shape);
  const TensorView view = view_of(engine, output.data, output.memory, info.dtype, shape, output.strides);
  if (const double needed = extent_of(view); needed > static_cast<double>(output.capacity)) {
    throw OutputTooSmall("output '{}': the shape [{}] takes {:.0f} bytes, and its capacity is {}", info.name,
                         fmt::join(shape, ", "), needed, output.capacity);
  }
  return view;
}

}  // namespace
}  // namespace tensorweld

using namespace tensorweld;

struct tensorweld_engine {
  explicit tensorweld_engine(Engine made)
      : engine(std::move(made)),
        inputs(engine.inputs().begin(), engine.inputs().end()),
        outputs(engine.outputs().begin(), engine.outputs().end()) {}

  Engine engine;
  std::deque<Description> inputs, outputs;
  std::string device = engine.device().to_string();
  std::string report = engine.report().to_string();
};

tensorweld_status tensorweld::open_for_c(const char* path, const tensorweld_options* options,
                                         tensorweld_engine** engine,
                                         Engine (*open)(const std::filesystem::path&, const LoadOptions&)) {
  return guarded([&] {
    *required(engine, "a place for the engine") = nullptr;
    // A program that was built with an older header passes fewer fields.
    tensorweld_options given{};
    if (options != nullptr) {
      if (options->size < sizeof(size_t) || options->size > sizeof(given)) {
        throw UserError("expected options whose `size` is at most {}, got {}", sizeof(given), options->size);
      }
      std::memcpy(&given, options, options->size);
    }
    LoadOptions load{.context = given.context};
    if (given.backend != nullptr) load.backend = given.backend;
    if (given.device != nullptr) load.device = Device::parse(given.device);
    *engine = new tensorweld_engine(open(from_utf8(required(path, "a path")), load));
  });
}

int32_t tensorweld_abi_version() { return TENSORWELD_ABI_VERSION; }
const char* tensorweld_version() { return library_version(); }
const char* tensorweld_last_error() { return last_error.c_str(); }

tensorweld_status tensorweld_save(const tensorweld_engine* engine, const char* path) {
  return guarded([&] { required(engine, "an engine")->engine.save(from_utf8(required(path, "a path"))); });
}

void tensorweld_destroy(tensorweld_engine* engine) { delete engine; }

size_t tensorweld_input_count(const tensorweld_engine* engine) { return engine != nullptr ? engine->inputs.size() : 0; }
size_t tensorweld_output_count(const tensorweld_engine* engine) {
  return engine != nullptr ? engine->outputs.size() : 0;
}

const tensorweld_tensor_info* tensorweld_input_info(const tensorweld_engine* engine, size_t index) {
  return index < tensorweld_input_count(engine) ? &engine->inputs[index].info : nullptr;
}

const tensorweld_tensor_info* tensorweld_output_info(const tensorweld_engine* engine, size_t index) {
  return index < tensorweld_output_count(engine) ? &engine->outputs[index].info : nullptr;
}

const char* tensorweld_device(const tensorweld_engine* engine) {
  return engine != nullptr ? engine->device.c_str() : "";
}
const char* tensorweld_report(const tensorweld_engine* engine) {
  return engine != nullptr ? engine->report.c_str() : "";
}

tensorweld_status tensorweld_output_sizes(const tensorweld_engine* engine, const tensorweld_input* inputs,
                                          size_t input_count, tensorweld_output* outputs, size_t output_count) {
  return guarded([&] {
    const Engine& self = required(engine, "an engine")->engine;
    check_outputs(self, outputs, output_count);
    const auto shapes = self.output_shapes(Inputs(self, inputs, input_count).views());
    for (size_t i = 0; i < output_count; ++i) {
      const int64_t bytes = most_bytes(self.outputs()[i].dtype, shapes[i]);
      outputs[i].capacity = bytes == TENSORWELD_UNBOUNDED ? SIZE_MAX : static_cast<size_t>(bytes);
      if (outputs[i].shape != nullptr) std::ranges::copy(shapes[i], outputs[i].shape);
    }
  });
}

tensorweld_status tensorweld_run(tensorweld_engine* engine, const tensorweld_input* inputs, size_t input_count,
                                 const tensorweld_output* outputs, size_t output_count, void* stream) {
  return guarded([&] {
    Engine& self = required(engine, "an engine")->engine;
    check_outputs(self, outputs, output_count);
    const auto allocate = [&self, outputs](size_t index, std::span<const int64_t> shape) {
      return place(self, self.outputs()[index], outputs[index], shape);
    };
    self.run(Inputs(self, inputs, input_count).views(), allocate, stream);
  });
}

tensorweld_status tensorweld_warm_up(tensorweld_engine* engine, const tensorweld_input* inputs, size_t input_count,
                                     void* stream) {
  return guarded([&] {
    Engine& self = required(engine, "an engine")->engine;
    const Inputs given(self, inputs, input_count);
    std::vector<std::vector<int64_t>> shapes;
    for (const TensorView& view : given.views()) shapes.emplace_back(view.shape.begin(), view.shape.end());
    self.warm_up(shapes, stream);
  });
}

tensorweld_status tensorweld_synchronize(tensorweld_engine* engine) {
  return guarded([&] { required(engine, "an engine")->engine.synchronize(); });
}

tensorweld_status tensorweld_reset_state(tensorweld_engine* engine) {
  return guarded([&] { required(engine, "an engine")->engine.reset_state(); });
}
