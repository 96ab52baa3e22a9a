// Where buffers lie in one allocation.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "runtime/plan.h"

namespace tensorweld {

constexpr int64_t kBufferAlignment = 256;

/// The first and the last wave of steps that use a buffer.
struct Lifetime {
  int first = 0, last = 0;
  bool operator==(const Lifetime&) const = default;
};

/// Of each buffer that the plan names.
std::map<Buffer, Lifetime> lifetimes(const Plan& plan);

struct Allocation {
  Buffer buffer;
  int64_t bytes;
  Lifetime lifetime;
};

struct MemoryLayout {
  std::map<Buffer, int64_t> offsets;
  int64_t bytes = 0;
};

/// With `reuse`, allocations share memory unless some wave lies in both their lifetimes.
MemoryLayout lay_out(std::vector<Allocation> allocations, bool reuse);

/// Lays out the temporaries that a plan names.
MemoryLayout lay_out_temporaries(const Plan& plan, const Bindings& sizes, bool reuse);

}  // namespace tensorweld
