#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>

#include "frontend/aten/data_sizes.h"
#include "ops/formula.h"

namespace tensorweld::aten {

/// One operation being translated: its arguments, and the types that PyTorch gives its results.
class Call {
 public:
  /// An argument's position, or its name in the schema.
  struct Key {
    Key(int position) : position(position) {}  // NOLINT(google-explicit-constructor)
    Key(const char* name) : name(name) {}      // NOLINT(google-explicit-constructor)
    int position = -1;
    std::string_view name;
  };

  Call(Builder& builder, const Program& program, Operation operation, DataSizes& data_sizes,
       std::function<Value(TensorId)> read);

  /// Whether the overload has the argument, and it is not None.
  bool has(Key key) const;
  bool is_tensor(Key key) const;
  /// Null for None.
  Value tensor(Key key) const;
  /// The first argument.
  Value self() const { return tensor(0); }
  /// With null for each None.
  std::vector<Value> tensors(Key key) const;
  /// A tensor or a number, converted to `dtype`. Null for None.
  Value operand(Key key, DType dtype) const;
  ops::Formula formula(Key key, DType dtype) const { return {b, operand(key, dtype)}; }
  /// The argument's value if it is a literal number.
  std::optional<double> literal(Key key) const;
  double number(Key key) const;
  /// False if it is absent.
  bool flag(Key key) const;
  Size size(Key key) const;
  int64_t integer(Key key) const { return size(key).value(); }
  /// Empty if it is absent.
  std::string_view text(Key key) const;
  /// A list of integers, or one integer as a list. Empty if it is absent.
  Shape sizes(Key key) const;
  std::vector<int64_t> integers(Key key) const;
  std::vector<double> numbers(Key key) const;
  std::vector<std::variant<Size, double>> scalars(Key key) const;
  /// An axis of the first argument, counted from the front.
  int axis(Key key) const;
  /// The axes of the first argument that a list names. There are none in a tensor of rank 0.
  std::vector<int> axes(Key key) const;

  /// The dtype in which PyTorch combines these arguments.
  DType promoted(std::initializer_list<Key> keys) const;

  /// `reduction` for the result's dtype: on bool, a sum is "any" and a product is "all".
  Reduction accumulation(Reduction reduction = Reduction::Sum) const;

  size_t result_count() const { return operation_.results.size(); }
  DType dtype(size_t result = 0) const { return type(operation_.results.at(result)).dtype; }
  /// A size that the operation itself finds in the data is open.
  const Shape& shape(size_t result = 0) const { return shapes_.at(result); }
  /// `x` with the sizes of `shape`, aligned to the right, where they are 1 in neither and only the data can tell
  /// whether they agree. A call fails if they do not.
  Value fitted(Value x, const Shape& shape) const;

  Builder& b;
  DataSizes& data;

 private:
  const TensorType& type(TensorId id) const { return program_.tensors.at(static_cast<size_t>(id)); }
  const Argument& argument(Key key) const;
  std::span<const Argument> list(Key key) const;
  template <class T>
  const T& expect(const Argument& argument, Key key, std::string_view wanted) const;

  const Program& program_;
  Operation operation_;
  std::vector<Shape> shapes_;
  std::function<Value(TensorId)> read_;
};

}  // namespace tensorweld::aten
