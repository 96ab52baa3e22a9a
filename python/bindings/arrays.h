// The tensors of a call that involves no torch: NumPy arrays, and whatever speaks DLPack.
#pragma once

#include <nanobind/ndarray.h>

#include <memory>
#include <vector>

#include "bindings.h"
#include "tensorweld/engine.h"

namespace tensorweld::python {

class ArrayInputs {
 public:
  /// A value is an array, or for a dtype that NumPy lacks a pair of an array of its bits and the dtype's name.
  ArrayInputs(const std::vector<TensorInfo>& infos, const nb::list& values);

  std::span<const TensorView> views() const { return views_; }
  /// Where the results belong: on the GPU if any input is.
  Device device() const { return device_; }

 private:
  std::vector<nb::ndarray<nb::ro>> arrays_;
  std::vector<TensorView> views_;
  Device device_;
};

class ArrayOutputs {
 public:
  ArrayOutputs(const Engine& engine, Device device)
      : infos_(engine.outputs()), device_(device), results_(infos_.size()) {}

  /// It needs no GIL.
  Engine::Allocate allocator();
  /// NumPy arrays, with the bits of a dtype that NumPy lacks; or else objects that speak DLPack.
  nb::list release(bool as_numpy);

 private:
  struct Result;

  const std::vector<TensorInfo>& infos_;
  Device device_;
  std::vector<std::shared_ptr<Result>> results_;
};

}  // namespace tensorweld::python
