// Named ranges for NVIDIA's profilers. Outside one, a range costs a comparison.
#pragma once

#include <string>

namespace tensorweld::cuda {

class NvtxRange {
 public:
  /// `name` gives a std::string, and is called only under a profiler.
  template <class Name>
  explicit NvtxRange(const Name& name) : is_open_(is_profiled()) {
    if (is_open_) push(name());
  }
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange() {
    if (is_open_) pop();
  }

 private:
  static bool is_profiled();
  static void push(const std::string& name);
  static void pop();

  bool is_open_;
};

}  // namespace tensorweld::cuda
