#include "runtime/shared_weights.h"

#include <algorithm>
#include <mutex>
#include <string_view>

#include "base/format.h"

namespace tensorweld::cuda {
namespace {

using Space = Buffer::Space;

Recipe hash(std::string_view text) { return std::hash<std::string_view>{}(text); }

Recipe hash(std::span<const std::byte> bytes) {
  return hash(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
}

struct Offers {
  struct Offer {
    std::weak_ptr<const DeviceMemory> memory;
    int64_t offset;
  };
  std::mutex mutex;
  std::map<std::pair<int, Recipe>, Offer> by_recipe;
};

Offers& offers() {
  static Offers all;
  return all;
}

}  // namespace

std::map<Buffer, Recipe> recipes_of(const Program& program, std::span<const WeightData> weights) {
  std::map<Buffer, Recipe> recipes;
  if (weights.empty() || !std::ranges::all_of(weights, &WeightData::stamp)) return recipes;
  for (int i = 0; i < std::ssize(weights); ++i) {
    recipes[{Space::Weight, i}] = hash(formatted("weight {}", weights[i].stamp));
  }
  for (int i = 0; i < std::ssize(program.constants); ++i) recipes[{Space::Constant, i}] = hash(program.constants[i]);
  for (int i = 0; i < std::ssize(program.prepared_bytes); ++i) recipes[{Space::Prepared, i}] = 0;

  std::map<int, Recipe> kernels;
  for (const Step& step : program.preparation.steps) {
    const auto [kernel, is_new] = kernels.try_emplace(step.kernel);
    if (is_new) kernel->second = hash(program.kernels.at(step.kernel).binary);
    std::string text = formatted("{} {} {} {}", kernel->second, step.grid[0], step.grid[1], step.grid[2]);
    for (const Argument& argument : step.arguments) {
      if (const auto* size = std::get_if<Size>(&argument)) text += formatted(" size {}", *size);
      if (const auto* buffer = std::get_if<Buffer>(&argument)) text += formatted(" buffer {}", recipes[*buffer]);
      if (std::holds_alternative<TensorMap>(argument)) return {};
    }
    // A plan does not say which arguments a step writes, so each that it might write takes the step into its recipe.
    for (size_t place = 0; place < step.arguments.size(); ++place) {
      const Buffer* buffer = buffer_of(step.arguments[place]);
      if (buffer != nullptr && (buffer->space == Space::Prepared || buffer->space == Space::Temporary)) {
        recipes[*buffer] = hash(formatted("{} writes {}", text, place));
      }
    }
  }
  return recipes;
}

std::optional<SharedBuffer> find_shared(int device, Recipe recipe) {
  const std::lock_guard lock(offers().mutex);
  const auto found = offers().by_recipe.find({device, recipe});
  if (found == offers().by_recipe.end()) return std::nullopt;
  SharedBuffer buffer{found->second.memory.lock(), found->second.offset};
  return buffer.memory ? std::optional(buffer) : std::nullopt;
}

void share(int device, const std::map<Recipe, SharedBuffer>& buffers) {
  const std::lock_guard lock(offers().mutex);
  std::erase_if(offers().by_recipe, [](const auto& entry) { return entry.second.memory.expired(); });
  for (const auto& [recipe, buffer] : buffers)
    offers().by_recipe.insert({{device, recipe}, {buffer.memory, buffer.offset}});
}

}  // namespace tensorweld::cuda
