#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/onnx.h"
#include "ir/size.h"
#include "ops/builder.h"

namespace tensorweld::exporting {

/// A tensor of the ONNX graph.
using Name = std::string;
using Integers = std::vector<int64_t>;
using Attributes = std::vector<onnx::Attribute>;

/// The names that a model has used, in all its graphs.
class Names {
 public:
  /// `wanted`, or a name like it if that is taken.
  Name claim(const std::string& wanted);

 private:
  std::unordered_map<Name, int> repeats_;
};

/// Adds nodes to one ONNX graph. It gives an equal node's result in place of a second, and drops what nothing uses.
class Writer {
 public:
  explicit Writer(Names& names) : names_(&names) {}
  /// For a branch or a loop's body, which knows the same sizes.
  Writer nested() const;

  Names& names() const { return *names_; }
  /// The nodes that follow are named after it.
  void set_layer(std::string layer) { layer_ = std::move(layer); }

  Name operator()(const std::string& type, const std::vector<Name>& inputs, Attributes attributes = {});
  void add_node(const std::string& type, std::vector<Name> inputs, std::vector<Name> outputs, Attributes attributes);
  std::vector<Name> several(size_t count, const std::string& type, std::vector<Name> inputs, Attributes attributes);
  Name initializer(const std::string& wanted, DType dtype, Integers dims, SharedBytes values);

  Name scalar(Scalar value, DType dtype);
  Name integers(const Integers& values);
  /// These give int64 of rank 1.
  Name size(const Size& size);
  Name sizes(const Shape& shape);
  /// Of rank 0.
  Name size_value(const Size& size);
  void define_size(const Size& symbol, Name value) { symbols_[symbol.to_string()] = std::move(value); }
  /// Defines each unknown named size that an axis of `x` tells.
  void learn_sizes(const Name& x, const Shape& shape);

  Name cast(const Name& x, DType from, DType to);
  Name reshape(const Name& x, const Shape& shape);
  Name expand(const Name& x, const Shape& shape);
  Name transpose(const Name& x, const std::vector<int>& order);
  Name slice(const Name& x, int axis, const Size& start, const Size& end, int64_t step = 1);
  /// One amount for each axis. A negative one crops.
  Name pad(const Name& x, const Name& fill, Shape before, const Shape& after);
  Name iota(const Size& count);

  onnx::Graph finish(std::vector<onnx::ValueInfo> inputs, std::vector<onnx::ValueInfo> outputs);

 private:
  Name atom(const Size::Atom& atom);
  Name literal(DType dtype, Integers dims, std::vector<std::byte> bytes);

  Names* names_;
  std::string layer_;
  onnx::Graph graph_;
  std::unordered_map<std::string, Name> known_;
  std::map<std::string, Name> symbols_;
};

}  // namespace tensorweld::exporting
