#include "tensorweld/engine.h"

#include <array>
#include <memory_resource>
#include <numeric>

#include "base/error.h"
#include "compiler/compiler.h"
#include "runtime/cuda_device.h"

namespace tensorweld {
namespace {

static_assert(Engine::kAlignment == kTensorAlignment);

size_t byte_count(const TensorView& tensor) {
  return std::accumulate(tensor.shape.begin(), tensor.shape.end(), int64_t{byte_size(tensor.dtype)}, std::multiplies{});
}

/// The addresses of one call's tensors on the engine's device, with copies there of those in host memory.
class Addresses {
 public:
  Addresses(Device device, size_t count) : device_(device), pointers_(&arena_) { pointers_.reserve(count); }

  void add(const TensorView& tensor, const TensorInfo& info, bool is_input) {
    const std::string_view role = is_input ? "input" : "output";
    if (tensor.data == nullptr && byte_count(tensor) != 0) throw UserError("{} '{}' has no data", role, info.name);
    if (tensor.device == device_) {
      if (reinterpret_cast<uintptr_t>(tensor.data) % kTensorAlignment != 0 && byte_count(tensor) != 0) {
        throw UserError("{} '{}': expected an address that is a multiple of {}, got {}", role, info.name,
                        kTensorAlignment, tensor.data);
      }
      pointers_.push_back(tensor.data);
      return;
    }
    if (tensor.device.is_cuda()) {
      throw UserError("{} '{}': expected a tensor on {}, got one on {}", role, info.name, device_.to_string(),
                      tensor.device.to_string());
    }
    cuda::DeviceMemory copy(device_.index, byte_count(tensor));
    if (is_input) copy.upload(tensor.data, copy.size());
    pointers_.push_back(copy.data());
    staged_.push_back({std::move(copy), !is_input || info.updated ? tensor.data : nullptr});
  }

  std::span<void* const> pointers() const { return pointers_; }

  /// Brings what the call wrote back to the host.
  void finish(Executable& executable) const {
    if (staged_.empty()) return;
    executable.synchronize();
    for (const auto& [copy, destination] : staged_) {
      if (destination != nullptr) copy.download(destination, copy.size());
    }
  }

 private:
  struct Staged {
    cuda::DeviceMemory copy;
    void* destination;
  };

  Device device_;
  std::array<std::byte, 2048> stack_;
  std::pmr::monotonic_buffer_resource arena_{stack_.data(), stack_.size()};
  std::pmr::vector<void*> pointers_;
  std::vector<Staged> staged_;
};

std::vector<Report::Step> steps_of(const ExecutableSummary& summary) {
  std::vector<Report::Step> steps;
  for (const auto& [kernel, detail, layers] : summary.steps) steps.push_back({kernel, detail, layers});
  return steps;
}

}  // namespace

class Engine::Impl : public Parts {
 public:
  explicit Impl(Parts parts) : Parts(std::move(parts)) {}

  /// Checks the tensors, and gives `action` the call that they make.
  template <class Action>
  void call(std::span<const TensorView> inputs, std::span<const TensorView> outputs, void* stream, Action action) {
    const Bindings sizes = ports.bind(inputs);
    ports.check_outputs(outputs, sizes);
    Addresses addresses(placement.device, inputs.size() + outputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) addresses.add(inputs[i], ports.inputs()[i], true);
    for (size_t i = 0; i < outputs.size(); ++i) addresses.add(outputs[i], ports.outputs()[i], false);
    action(Call{addresses.pointers().first(inputs.size()), addresses.pointers().last(outputs.size()), sizes, stream});
    addresses.finish(*executable);
  }
};

Engine::Engine(Parts parts) : impl_(std::make_unique<Impl>(std::move(parts))) {}
Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;
Engine::~Engine() = default;

const std::vector<TensorInfo>& Engine::inputs() const { return impl_->ports.inputs(); }
const std::vector<TensorInfo>& Engine::outputs() const { return impl_->ports.outputs(); }
const std::string& Engine::backend() const { return impl_->placement.backend; }
Device Engine::device() const { return impl_->placement.device; }

Report Engine::report() const {
  const ExecutableSummary summary = impl_->executable->summary();
  return {.backend = backend(),
          .device = summary.device,
          .reason = impl_->placement.reason,
          .steps = steps_of(summary),
          .weight_bytes = summary.weight_bytes,
          .arena_bytes = summary.arena_bytes,
          .build_seconds = impl_->build_seconds};
}

std::vector<std::vector<int64_t>> Engine::output_shapes(std::span<const TensorView> inputs) const {
  return impl_->ports.output_shapes(impl_->ports.bind(inputs));
}

void Engine::run(std::span<const TensorView> inputs, std::span<const TensorView> outputs, void* stream) {
  impl_->call(inputs, outputs, stream, [&](const Call& call) { impl_->executable->run(call); });
}

Profile Engine::profile(std::span<const TensorView> inputs, std::span<const TensorView> outputs, void* stream) {
  Profile profile{.steps = steps_of(impl_->executable->summary())};
  impl_->call(inputs, outputs, stream,
              [&](const Call& call) { profile.microseconds = impl_->executable->profile(call); });
  return profile;
}

void Engine::synchronize() { impl_->executable->synchronize(); }

}  // namespace tensorweld
