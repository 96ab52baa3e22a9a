#include "runtime/loaded_program.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/parallel.h"

namespace tensorweld::cuda {
namespace {

using Space = Buffer::Space;

constexpr int kFirstCapabilityWithDependentLaunch = 90;
constexpr int kFirstDriverWithDependentLaunchInGraphs = 12030;

std::vector<Size> symbols_of(const Plan& plan) {
  std::vector<Size> symbols;
  const auto collect = [&](const Size& size) {
    for (const Size& symbol : size.symbols()) {
      if (std::ranges::find(symbols, symbol) == symbols.end()) symbols.push_back(symbol);
    }
  };
  std::ranges::for_each(plan.temporary_bytes, collect);
  for (const Step& step : plan.steps) {
    std::ranges::for_each(step.grid, collect);
    for (const Argument& argument : step.arguments) {
      if (const auto* size = std::get_if<Size>(&argument)) collect(*size);
      if (const auto* map = std::get_if<TensorMap>(&argument)) {
        collect(map->offset);
        std::ranges::for_each(map->shape, collect);
        std::ranges::for_each(map->strides, collect);
      }
    }
  }
  return symbols;
}

void add_addresses(std::map<Buffer, Address>& addresses, const MemoryLayout& layout, const DeviceMemory& memory) {
  for (const auto& [buffer, offset] : layout.offsets) addresses[buffer] = address_of(memory.data()) + offset;
}

}  // namespace

int64_t byte_count(const Port& port, const Bindings& sizes) {
  return element_count(port.shape).evaluate(sizes) * byte_size(port.dtype);
}

LoadedProgram::LoadedProgram(Program program, std::span<const WeightData> weights, int device,
                             const RuntimeOptions& options)
    : program_(std::move(program)),
      device_(device),
      options_(options),
      dependent_launch_(options.dependent_launch && program_.target.capability >= kFirstCapabilityWithDependentLaunch &&
                        driver_version() >= kFirstDriverWithDependentLaunchInGraphs),
      symbols_(symbols_of(program_.call)) {
  if (weights.size() != signature().weights.size()) {
    throw UserError("expected {} weights, got {}", signature().weights.size(), weights.size());
  }
  const RelaxedCaptureScope relaxed;
  load_kernels();
  map_fault_flag();
  prepare(weights);
  throw_if_faulted();
  program_.kernels.clear();
  program_.constants.clear();
  program_.preparation = {};
}

void LoadedProgram::load_kernels() {
  kernels_.resize(program_.kernels.size());
  // In parallel, because the driver compiles the ones that come as PTX.
  parallel_for(std::ssize(kernels_), [&](int64_t index) {
    const ContextScope context(primary_context(device_));
    const RelaxedCaptureScope relaxed;
    kernels_[index] = LoadedKernel(program_.kernels[index], program_.shared_carveout);
  });
}

void LoadedProgram::map_fault_flag() {
  void* flag = nullptr;
  driver().allocate_host(&flag, sizeof(uint32_t), kHostMemoryMapped);
  fault_.reset(static_cast<uint32_t*>(flag));
  *fault_ = 0;
  driver().get_mapped_address(&addresses_[{Space::Fault}], flag, 0);
}

int64_t LoadedProgram::bytes_of(Buffer buffer) const {
  switch (buffer.space) {
    case Space::Weight: return byte_count(signature().weights.at(buffer.index), {});
    case Space::Constant: return std::ssize(program_.constants.at(buffer.index));
    case Space::Prepared: return program_.prepared_bytes.at(buffer.index);
    case Space::Temporary: return program_.preparation.temporary_bytes.at(buffer.index).value();
    default: throw InternalError("a preparation plan names an input or an output");
  }
}

void LoadedProgram::prepare(std::span<const WeightData> weights) {
  const Driver& api = driver();
  // We cannot know on which stream the caller is still writing them.
  if (std::ranges::any_of(weights, &WeightData::on_gpu)) api.synchronize_context();

  std::vector<Allocation> kept;
  for (const auto& [buffer, lifetime] : lifetimes(program_.call)) {
    if (buffer.space == Space::Weight || buffer.space == Space::Constant || buffer.space == Space::Prepared) {
      kept.push_back({buffer, bytes_of(buffer), lifetime});
    }
  }
  const MemoryLayout resident_layout = lay_out(kept, /*reuse=*/false);
  resident_ = DeviceMemory(device_, resident_layout.bytes);
  add_addresses(addresses_, resident_layout, resident_);

  // What only the preparation needs shares memory by lifetime. That includes weights from the host, which are
  // uploaded just before their first use, so the GPU never holds a model in both its source and its prepared form.
  std::map<Buffer, Address> addresses = addresses_;
  std::vector<Allocation> passing;
  for (const auto& [buffer, lifetime] : lifetimes(program_.preparation)) {
    if (addresses.contains(buffer)) continue;
    if (buffer.space == Space::Weight && weights[buffer.index].on_gpu) {
      addresses[buffer] = address_of(weights[buffer.index].data);
    } else {
      passing.push_back({buffer, bytes_of(buffer), lifetime});
    }
  }
  const MemoryLayout scratch_layout = lay_out(passing, options_.reuse_memory);
  const DeviceMemory scratch(device_, scratch_layout.bytes);
  add_addresses(addresses, scratch_layout, scratch);

  const Owned<Stream> stream = create(api.create_stream, kStreamNonBlocking);
  const auto fill = [&](const Allocation& allocation) {
    const auto [space, index] = allocation.buffer;
    if (allocation.bytes == 0 || (space != Space::Weight && space != Space::Constant)) return;
    const WeightData source =
        space == Space::Weight ? weights[index] : WeightData{program_.constants[index].data(), false};
    if (source.on_gpu) {
      api.copy_on_device(addresses.at(allocation.buffer), address_of(source.data), allocation.bytes, stream.get());
    } else {
      api.copy_to_device(addresses.at(allocation.buffer), source.data, allocation.bytes, stream.get());
    }
  };
  std::ranges::for_each(kept, fill);

  std::ranges::sort(passing, {}, [](const Allocation& allocation) { return allocation.lifetime.first; });
  auto next = passing.begin();
  for (int index = 0; index < std::ssize(program_.preparation.steps); ++index) {
    for (; next != passing.end() && next->lifetime.first == index; ++next) fill(*next);
    const Step& step = program_.preparation.steps[index];
    auto launch = Launch::of(step, kernels_.at(step.kernel), {}, [&](Buffer buffer) { return addresses.at(buffer); });
    if (launch) launch->enqueue(stream.get(), /*dependent=*/false);
  }
  api.synchronize_stream(stream.get());
}

MemoryLayout LoadedProgram::arena_layout(const Bindings& sizes) const {
  return lay_out_temporaries(program_.call, sizes, options_.reuse_memory);
}

std::vector<Launch> LoadedProgram::launches(const Call& call, const MemoryLayout& layout,
                                            const DeviceMemory& arena) const {
  const auto locate = [&](Buffer buffer) -> Address {
    switch (buffer.space) {
      case Space::Input: return address_of(call.inputs[buffer.index]);
      case Space::Output: return address_of(call.outputs[buffer.index]);
      case Space::Temporary: return address_of(arena.data()) + layout.offsets.at(buffer);
      default: return addresses_.at(buffer);
    }
  };
  std::vector<Launch> result;
  for (const Step& step : program_.call.steps) {
    if (auto launch = Launch::of(step, kernels_.at(step.kernel), call.sizes, locate)) {
      result.push_back(std::move(*launch));
    }
  }
  return result;
}

const std::string* LoadedProgram::take_fault() const {
  const std::atomic_ref flag(*fault_);
  if (flag.load(std::memory_order_relaxed) == 0) return nullptr;
  const uint32_t fault = flag.exchange(0);
  return fault == 0 ? nullptr : &program_.faults.at(fault - 1);
}

void LoadedProgram::throw_if_faulted() const {
  if (const std::string* message = take_fault()) throw UserError("{}", *message);
}

}  // namespace tensorweld::cuda
