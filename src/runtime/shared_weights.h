// Programs that prepare a buffer in the same way from the same weights keep one copy of it between them, as a language
// model's programs for a prompt and for one token do.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>

#include "runtime/cuda_device.h"

namespace tensorweld::cuda {

/// A hash of all that decides a buffer's contents.
using Recipe = uint64_t;

/// For each weight, constant and buffer of the preparation plan. Empty unless every weight has a stamp.
std::map<Buffer, Recipe> recipes_of(const Program& program, std::span<const WeightData> weights);

/// A place within an allocation, which it keeps alive.
struct SharedBuffer {
  std::shared_ptr<const DeviceMemory> memory;
  int64_t offset;
};

std::optional<SharedBuffer> find_shared(int device, Recipe recipe);
/// Offers a finished buffer that will never change, for as long as some program holds its allocation.
void share(int device, const std::map<Recipe, SharedBuffer>& buffers);

}  // namespace tensorweld::cuda
