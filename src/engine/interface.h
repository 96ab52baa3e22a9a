#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/signature.h"
#include "tensorweld/engine.h"

namespace tensorweld {

/// Something that the named sizes must satisfy, beyond their ranges.
struct Condition {
  Size holds;  ///< 0 where it does not.
  std::string text;
};

/// What a model's caller sees and its graph does not say.
struct Boundary {
  std::vector<std::vector<int>> input_orders, output_orders;  ///< See TensorInfo::order. None means row-major.
  std::vector<Condition> conditions;
};

/// A graph's signature as the model's caller sees it: with the model's own order of axes.
class Interface {
 public:
  Interface(const Signature& signature, const Boundary& boundary);

  const std::vector<TensorInfo>& inputs() const { return inputs_.infos; }
  const std::vector<TensorInfo>& outputs() const { return outputs_.infos; }

  /// Takes inputs of fixed shape out of the caller's sight.
  void hide_last_inputs(size_t count);

  /// Checks the inputs' dtypes and shapes, and gives the values of the named sizes.
  Bindings bind(std::span<const TensorView> inputs) const;
  /// A size that depends on data is given as the largest that it can be.
  void output_shape(size_t index, const Bindings& sizes, std::span<int64_t> shape) const;
  void check_output(size_t index, const TensorView& tensor, std::span<const int64_t> shape) const;

 private:
  struct Side {
    Side(const char* role, const std::vector<Port>& ports, const std::vector<std::vector<int>>& orders);
    void check_dtype(size_t index, const TensorView& tensor) const;
    void check_shape(size_t index, const TensorView& tensor, std::span<const int64_t> shape) const;
    [[noreturn]] void reject_shape(size_t index, const TensorView& tensor, std::string_view detail = {}) const;

    const char* role;
    std::vector<TensorInfo> infos;
    std::vector<Shape> shapes;
  };

  /// An input's axis whose size is `factor * symbol + offset`.
  struct Definition {
    Size symbol;
    std::string name;
    size_t input, axis;
    int64_t factor, offset;
  };

  /// All that can be checked before sizes are bound.
  void check_types(std::span<const TensorView> inputs) const;
  void check_varying_shapes(std::span<const TensorView> inputs, const Bindings& sizes) const;

  Side inputs_, outputs_;
  std::vector<Definition> definitions_;
  std::vector<Condition> conditions_;
};

}  // namespace tensorweld
