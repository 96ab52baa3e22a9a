// What a user's kernel is called with. It runs as a function of a kernel of ours, which first follows the one before.
#pragma once

#include "backend/cuda/kernels/vector.cuh"

#define TW_IGNORED(...)

namespace tensorweld {

/// Lives while the user's kernel runs.
struct InWave {
  bool joins_previous;

  explicit TW_INLINE InWave(int64_t joins) : joins_previous(joins != 0) { follow_previous_kernel(*this); }
  TW_INLINE ~InWave() { outlast_previous_kernel(*this); }
};

/// A tensor's address, as whichever pointer the user's kernel declares.
struct AnyPointer {
  void* address;

  template <class T>
  TW_INLINE operator T*() const {  // NOLINT(google-explicit-constructor)
    return static_cast<T*>(address);
  }
};

}  // namespace tensorweld
