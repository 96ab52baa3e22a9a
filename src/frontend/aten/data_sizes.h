#pragma once

#include <set>

#include "frontend/aten/program.h"
#include "ops/builder.h"

namespace tensorweld::aten {

/// PyTorch has names of its own for sizes that depend on data. This keeps what each stands for in the graph.
class DataSizes {
 public:
  /// The names in the shapes of its sources need no meaning.
  explicit DataSizes(const Program& program);

  Size resolve(Size size) const;
  Shape resolve(Shape shape) const;
  /// Throws UserError for a name that has no meaning.
  Argument resolve(Argument argument) const;

  // These take resolved sizes.

  bool is_from_data(const Size& size) const;
  /// Whether it has a name that has no meaning yet.
  bool is_open(const Size& size) const;
  /// Makes `expected` mean `actual` if it is open. Otherwise a call fails unless the two are equal.
  void match(Builder& b, const Size& expected, const Size& actual);
  /// Makes no name in `shape` open any more.
  void note_known(const Shape& shape);

  /// Matches `expected` with the value of a tensor.
  void read(Builder& b, const Size& expected, Value tensor);
  /// The tensor that a size was read from, or null. Arithmetic that takes it instead need not wait for the size.
  Value tensor_of(const Size& size) const;

 private:
  std::set<std::string> given_, ours_;
  std::map<std::string, Size> meanings_;
  std::map<std::string, Value> tensors_;
};

}  // namespace tensorweld::aten
