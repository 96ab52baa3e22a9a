#pragma once

#include "runtime/driver_api.h"
#include "runtime/plan.h"

namespace tensorweld::cuda {

/// A tensor map at one set of sizes, which can be encoded for any address of its buffer.
class SizedTensorMap {
 public:
  SizedTensorMap(const TensorMap& map, const Bindings& sizes);

  void encode(Address buffer);
  EncodedTensorMap* encoded() { return &encoded_; }

 private:
  EncodedTensorMap encoded_{};
  const TensorMap& map_;
  int64_t offset_;
  std::array<uint64_t, 4> shape_{};
  std::array<uint64_t, 3> strides_{};
};

}  // namespace tensorweld::cuda
