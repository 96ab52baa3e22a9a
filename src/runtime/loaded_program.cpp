#include "runtime/loaded_program.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"

namespace tensorweld::cuda {
namespace {

using Space = Buffer::Space;

constexpr int kFirstCapabilityWithDependentLaunch = 90;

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
                        driver_version() >= kFirstDriverWithDependentEdges),
      symbols_(symbols_of(program_.call)) {
  const RelaxedCaptureScope relaxed;
  load_kernels();
  map_fault_flag();
  if (options.borrows_weights) return;
  // We cannot know on which stream the caller is still writing them.
  if (std::ranges::any_of(weights, &WeightData::on_gpu)) driver().synchronize_context();
  prepare(weights);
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

bool LoadedProgram::can_overwrite_with(std::span<const WeightData> weights) const {
  return has_weights() && !is_shared_ && std::ranges::none_of(weights, &WeightData::stamp);
}

void LoadedProgram::release_weights() {
  resident_.reset();
  borrowed_.clear();
}

void LoadedProgram::prepare(std::span<const WeightData> weights) {
  if (weights.size() != signature().weights.size()) {
    throw UserError("expected {} weights, got {}", signature().weights.size(), weights.size());
  }
  if (can_overwrite_with(weights)) return run_preparation(weights, resident_buffers());

  release_weights();
  const std::map<Buffer, Recipe> recipes = recipes_of(program_, weights);
  is_shared_ = !recipes.empty();
  try {
    const std::vector<Allocation> kept = place_resident_buffers(weights, recipes);
    run_preparation(weights, kept);
    if (!is_shared_) return;
    std::map<Recipe, SharedBuffer> finished;
    for (const Allocation& allocation : kept) {
      const auto offset = static_cast<int64_t>(addresses_.at(allocation.buffer) - address_of(resident_->data()));
      finished[recipes.at(allocation.buffer)] = {resident_, offset};
    }
    share(device_, finished);
  } catch (...) {
    release_weights();
    throw;
  }
}

std::vector<Allocation> LoadedProgram::resident_buffers() const {
  std::vector<Allocation> buffers;
  for (const auto& [buffer, lifetime] : lifetimes(program_.call)) {
    if (buffer.space == Space::Weight || buffer.space == Space::Constant || buffer.space == Space::Prepared) {
      buffers.push_back({buffer, bytes_of(buffer), lifetime});
    }
  }
  return buffers;
}

std::vector<Allocation> LoadedProgram::place_resident_buffers(std::span<const WeightData> weights,
                                                              const std::map<Buffer, Recipe>& recipes) {
  std::vector<Allocation> own;
  for (const Allocation& allocation : resident_buffers()) {
    const Buffer buffer = allocation.buffer;
    if (is_shared_ && buffer.space == Space::Weight && weights[buffer.index].on_gpu) {
      addresses_[buffer] = address_of(weights[buffer.index].data);
    } else if (const auto shared = is_shared_ ? find_shared(device_, recipes.at(buffer)) : std::nullopt) {
      addresses_[buffer] = address_of(shared->memory->data()) + shared->offset;
      borrowed_.push_back(shared->memory);
    } else {
      own.push_back(allocation);
    }
  }
  const MemoryLayout layout = lay_out(own, /*reuse=*/false);
  resident_ = std::make_shared<DeviceMemory>(device_, layout.bytes);
  add_addresses(addresses_, layout, *resident_);
  return own;
}

void LoadedProgram::run_preparation(std::span<const WeightData> weights, const std::vector<Allocation>& kept) {
  const Driver& api = driver();
  std::map<Buffer, Address> addresses = {*addresses_.find({Space::Fault})};
  for (const Allocation& allocation : kept) addresses[allocation.buffer] = addresses_.at(allocation.buffer);

  // What only the preparation needs shares memory by lifetime. That includes weights from the host, which are
  // uploaded just before their first use, so the GPU never holds a model in both its source and its prepared form.
  // It also includes what another program has prepared already, whose calls may be reading that copy.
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
  throw_if_faulted();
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
  bool wave_has_begun = false;
  for (const Step& step : program_.call.steps) {
    wave_has_begun &= step.joins_previous;
    if (auto launch = Launch::of(step, kernels_.at(step.kernel), call.sizes, locate)) {
      if (std::exchange(wave_has_begun, true)) launch->join_previous();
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
