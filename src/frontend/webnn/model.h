// A WebNN graph as its builder was told it. It is translated into the IR once for each back end that runs it.
#pragma once

#include <memory>

#include "frontend/webnn/types.h"

namespace tensorweld::webnn {

/// A parameter's or an option's value. It is empty where the caller left it out.
struct Argument {
  using List = std::vector<Argument>;

  // NOLINTBEGIN(google-explicit-constructor): each of these is an argument as it stands.
  Argument();
  Argument(bool flag);
  Argument(int64_t number);
  Argument(double number);
  Argument(MLNumber number);
  Argument(std::string text);
  Argument(Type type);
  Argument(const MLDimension& dimension);
  Argument(const MLOperand& operand);
  template <class T>
  Argument(const std::vector<T>& list) : value(List(list.begin(), list.end())) {}
  template <class T>
  Argument(const std::optional<T>& given) : Argument(given ? Argument(*given) : Argument()) {}
  // NOLINTEND(google-explicit-constructor)
  Argument(const Argument&);
  Argument& operator=(const Argument&);
  ~Argument();

  template <class T>
  const T* as() const {
    return std::get_if<T>(&value);
  }
  bool empty() const { return as<std::monostate>() != nullptr; }
  std::string to_string() const;

  /// An MLDimension here is dynamic.
  std::variant<std::monostate, bool, MLNumber, std::string, MLDimension, MLOperand, List> value;
};

/// One call of an operator. Parameters and options alike go by the specification's names.
struct Operation {
  struct Named {
    std::string name;
    Argument argument;
  };

  std::string name;
  std::vector<Named> arguments;
  std::string label;
  std::vector<MLOperand> results;

  /// Null if it is absent or empty.
  const Argument* find(std::string_view argument) const;
  std::vector<MLOperand> operands() const;
};

using Bytes = std::shared_ptr<const std::vector<std::byte>>;

/// An input, or a constant if it has bytes.
struct Source {
  MLOperand operand;
  Bytes bytes;
};

struct Model {
  std::vector<Source> sources;
  std::vector<Operation> operations;  ///< In the order of evaluation.
  MLNamedOperands outputs;
};

}  // namespace tensorweld::webnn
