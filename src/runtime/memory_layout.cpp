#include "runtime/memory_layout.h"

#include <algorithm>

namespace tensorweld {

std::map<Buffer, Lifetime> lifetimes(const Plan& plan) {
  std::map<Buffer, Lifetime> result;
  int wave = -1;
  for (const Step& step : plan.steps) {
    if (!step.joins_previous) ++wave;
    for (const Argument& argument : step.arguments) {
      if (const Buffer* buffer = buffer_of(argument)) {
        result.try_emplace(*buffer, Lifetime{wave, wave}).first->second.last = wave;
      }
    }
  }
  return result;
}

MemoryLayout lay_out(std::vector<Allocation> allocations, bool reuse) {
  struct Placed {
    int64_t begin, end;
    Lifetime lifetime;
  };
  std::vector<Placed> placed;  // By `begin`.
  MemoryLayout layout;

  // Large ones first, each in the lowest gap that holds it: small ones then fill what is left between them.
  std::ranges::stable_sort(allocations, std::greater{}, &Allocation::bytes);
  for (const auto& [buffer, bytes, lifetime] : allocations) {
    const int64_t padded = (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
    int64_t offset = reuse ? 0 : layout.bytes;
    for (const Placed& other : placed) {
      if (other.begin >= offset + padded) break;
      if (other.lifetime.first <= lifetime.last && lifetime.first <= other.lifetime.last) {
        offset = std::max(offset, other.end);
      }
    }
    if (reuse && padded > 0) {
      placed.insert(std::ranges::upper_bound(placed, offset, {}, &Placed::begin), {offset, offset + padded, lifetime});
    }
    layout.offsets[buffer] = offset;
    layout.bytes = std::max(layout.bytes, offset + padded);
  }
  return layout;
}

MemoryLayout lay_out_temporaries(const Plan& plan, const Bindings& sizes, bool reuse) {
  std::vector<Allocation> allocations;
  for (const auto& [buffer, lifetime] : lifetimes(plan)) {
    if (buffer.space != Buffer::Space::Temporary) continue;
    allocations.push_back({buffer, plan.temporary_bytes.at(buffer.index).evaluate(sizes), lifetime});
  }
  return lay_out(std::move(allocations), reuse);
}

}  // namespace tensorweld
