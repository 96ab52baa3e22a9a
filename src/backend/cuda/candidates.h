// What the rules for tiles share.
#pragma once

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "runtime/plan.h"

namespace tensorweld::cuda {

constexpr int kWarp = 32;
constexpr int kWarpgroup = 128;

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

inline bool is_hopper(const Target& target) { return target.capability == 90; }

/// Bytes a cycle from the GPU's memory, for each multiprocessor.
constexpr double kMemoryBandwidth = 13;

constexpr int kReservedSharedBytes = 1024;

/// Of attention on the tensor cores: the sums of wider heads would not fit in registers; and the shortest tile.
constexpr int kWidestValues = 256;
constexpr int kFewestKeys = 32;

inline bool fit_together(int shared_bytes, int other_shared_bytes, const Target& target) {
  return shared_bytes + other_shared_bytes + 2 * kReservedSharedBytes <= target.shared_bytes_per_multiprocessor;
}
/// Two blocks with this much shared memory cannot share a multiprocessor.
inline int exclusive_shared_bytes(const Target& target) {
  return target.shared_bytes_per_multiprocessor / 2 - kReservedSharedBytes + 256;
}
/// A block with this much fits beside its like, and beside an exclusive one.
inline int half_of_shared_memory(const Target& target) { return exclusive_shared_bytes(target) - 512; }

/// The registers that each thread can have. Each of a multiprocessor's four schedulers has its own.
inline int register_limit(int threads, int resident_blocks) {
  const auto warps = static_cast<int>(divide_up(int64_t{threads} / kWarp * resident_blocks, 4));
  return std::min(16384 / kWarp / warps / 8 * 8, 255);
}

/// What each of `groups` warpgroups can claim, in a block that has one more, which keeps only `feed_registers`.
inline int traded_registers(int groups, int feed_registers) {
  return (register_limit(kWarpgroup * (groups + 1), 1) * (groups + 1) - feed_registers) / groups / 8 * 8;
}

/// A cluster lies within one group of multiprocessors, so large ones leave some idle.
inline int usable_multiprocessors(const Target& target, int cluster) {
  if (cluster <= 2) return target.multiprocessors;
  return std::max(target.multiprocessors * (cluster <= 4 ? 10 : 9) / 11 / cluster, 1) * cluster;
}

template <class Tiling>
Tiling fastest(std::vector<Tiling> candidates) {
  if (candidates.empty()) throw InternalError("no tiling fits this GPU");
  return std::ranges::min(candidates, {}, &Tiling::cycles);
}

}  // namespace tensorweld::cuda
