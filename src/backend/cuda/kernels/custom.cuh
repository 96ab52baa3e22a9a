// What a user's kernel is called with. It runs as a function of a kernel of ours, which first follows the one before.
#pragma once

#include "backend/cuda/kernels/vector.cuh"

#define TW_IGNORED(...)

namespace tensorweld {

/// A tensor's address, as whichever pointer the user's kernel declares.
struct AnyPointer {
  void* address;

  template <class T>
  TW_INLINE operator T*() const {  // NOLINT(google-explicit-constructor)
    return static_cast<T*>(address);
  }
};

}  // namespace tensorweld
