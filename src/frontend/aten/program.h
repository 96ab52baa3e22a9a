// A graph of ATen operators, as torch.export captures it.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/dtype.h"
#include "ir/size.h"

namespace tensorweld::aten {

/// An index into Program::tensors.
enum class TensorId : int {};

/// What PyTorch says of a tensor.
struct TensorType {
  DType dtype;
  Shape shape;
  bool is_number = false;  ///< A Python number computed from sizes. It promotes as a literal does.
};

/// An integer is a Size, None is the empty state, and a dtype or a device is its name.
struct Argument {
  std::variant<std::monostate, bool, Size, double, std::string, TensorId, std::vector<Argument>> value;
};

struct Operation {
  std::string name;  ///< With its overload, unless that is the default: "add_.Tensor", "relu".
  std::string layer;
  /// In the schema's order and under its names, with defaults filled in.
  std::vector<std::pair<std::string, Argument>> arguments;
  std::vector<TensorId> results;
  bool writes = false;  ///< It overwrites its first argument, and returns it.
  bool views = false;   ///< Its results may share memory with its first argument.
};

/// A branch, or the condition or the body of a loop. An operation names it by its index in Program::blocks.
struct Block {
  std::vector<size_t> operations;  ///< Indices into Program::operations. They run nowhere else.
  std::vector<TensorId> parameters, results;
};

/// A tensor that enters the program.
struct Source {
  enum class Kind : uint8_t {
    Input,
    Stored,   ///< A parameter, a buffer or another tensor that the model holds.
    Literal,  ///< Written in the model's code.
  };
  Kind kind;
  std::string name;
  TensorId tensor;
  std::vector<int> order;        ///< Its axes as they lie in memory, outermost first.
  std::vector<std::byte> bytes;  ///< A literal's values.
};

struct Output {
  std::string name;
  TensorId tensor;
  std::vector<int> order;
};

struct Program {
  std::vector<TensorType> tensors;
  std::vector<Source> sources;
  std::vector<Operation> operations;
  std::vector<Block> blocks;
  std::vector<Output> outputs;
  /// In a functionalised program: a source, and the tensor that replaces its contents.
  std::vector<std::pair<TensorId, TensorId>> mutations;
};

}  // namespace tensorweld::aten
