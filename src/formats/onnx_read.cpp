#include <algorithm>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/limits.h"
#include "formats/byte_stream.h"
#include "formats/file_kind.h"
#include "formats/onnx.h"
#include "formats/onnx_external_data.h"
#include "formats/onnx_fields.h"
#include "formats/utf8.h"

namespace tensorweld::onnx {
namespace {

using Wire = protozero::pbf_wire_type;

/// protozero's reader, which only asserts that a field has the right wire type, with that made an error.
class Message {
 public:
  /// `fields` counts the names and messages of the whole file.
  Message(protozero::data_view view, int64_t& fields) : reader_(view), fields_(fields) {}

  bool next() { return reader_.next(); }
  uint32_t tag() const { return reader_.tag(); }
  void skip() { reader_.skip(); }

  int64_t integer() { return as(Wire::varint).get_int64(); }
  float real() { return as(Wire::fixed32).get_float(); }
  protozero::data_view view() {
    if (++fields_ > limits::kOnnxFields) {
      throw UserError("it has more than {} names and messages, which is the limit", limits::kOnnxFields);
    }
    return as(Wire::length_delimited).get_view();
  }
  std::string text() { return as_utf8(view().to_string()); }
  Message message() { return {view(), fields_}; }

  // A repeated number may be packed or not.
  void append(std::vector<int64_t>& values) {
    if (reader_.wire_type() != Wire::length_delimited) return values.push_back(integer());
    for (const int64_t value : reader_.get_packed_int64()) values.push_back(value);
  }
  void append(std::vector<float>& values) {
    if (reader_.wire_type() != Wire::length_delimited) return values.push_back(real());
    for (const float value : reader_.get_packed_float()) values.push_back(value);
  }
  /// Appends the bits of floats or doubles.
  void append_bits(std::vector<int64_t>& values, bool doubles) {
    if (reader_.wire_type() != Wire::length_delimited) {
      values.push_back(doubles ? as(Wire::fixed64).get_sfixed64() : as(Wire::fixed32).get_sfixed32());
    } else if (doubles) {
      for (const int64_t value : reader_.get_packed_sfixed64()) values.push_back(value);
    } else {
      for (const int32_t value : reader_.get_packed_sfixed32()) values.push_back(value);
    }
  }

 private:
  protozero::pbf_reader& as(Wire wire) {
    if (reader_.wire_type() != wire) throw protozero::unknown_pbf_wire_type_exception();
    return reader_;
  }

  protozero::pbf_reader reader_;
  int64_t& fields_;
};

size_t checked_byte_size(const Tensor& tensor) {
  limits::check_shape(tensor.dims);
  return static_cast<size_t>((tensor.elements() * bit_width(tensor.type) + 7) / 8);
}

/// From the typed fields' numbers, of which each holds an element, half a complex one or a byte of narrow ones.
std::vector<std::byte> pack(const std::vector<int64_t>& numbers, ElementType type) {
  const int width = bit_width(type);
  const bool complex = type == ElementType::Complex64 || type == ElementType::Complex128;
  const size_t bits = complex ? width / 2 : width == 6 ? 6 : std::max(width, 8);
  std::vector<std::byte> bytes((numbers.size() * bits + 7) / 8);
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (bits % 8 == 0) {
      std::memcpy(&bytes[i * bits / 8], &numbers[i], bits / 8);
      continue;
    }
    for (size_t bit = 0, at = i * bits; bit < bits; ++bit, ++at) {
      bytes[at / 8] |= static_cast<std::byte>((numbers[i] >> bit & 1) << at % 8);
    }
  }
  return bytes;
}

std::string domain_of(std::string name) { return name == "ai.onnx" ? std::string() : std::move(name); }

void read_entry(Message in, std::map<std::string, std::string>& entries) {
  std::string key, value;
  while (in.next()) {
    switch (in.tag()) {
      case field::entry::kKey: key = in.text(); break;
      case field::entry::kValue: value = in.text(); break;
      default: in.skip();
    }
  }
  entries[key] = value;
}

void read_opset(Message in, Opsets& opsets) {
  std::string domain;
  int64_t version = 0;
  while (in.next()) {
    switch (in.tag()) {
      case field::opset::kDomain: domain = domain_of(in.text()); break;
      case field::opset::kVersion: version = in.integer(); break;
      default: in.skip();
    }
  }
  opsets[domain] = std::max(opsets[domain], version);
}

/// Calls `read` at each field of `in` that has the number `tag`.
void for_each(Message in, uint32_t tag, const auto& read) {
  while (in.next()) in.tag() == tag ? read(in) : in.skip();
}

Dimension read_dimension(Message in) {
  Dimension dimension;
  while (in.next()) {
    switch (in.tag()) {
      case field::dimension::kValue: dimension = in.integer(); break;
      case field::dimension::kName: dimension = in.text(); break;
      default: in.skip();
    }
  }
  // Exporters also write "unknown" as -1, and as a name that says nothing.
  const auto* size = std::get_if<int64_t>(&dimension);
  const auto* name = std::get_if<std::string>(&dimension);
  const bool unknown = (size != nullptr && *size < 0) || (name != nullptr && (name->empty() || *name == "?"));
  return unknown ? Dimension() : dimension;
}

void read_tensor_type(Message in, ValueInfo& info) {
  while (in.next()) {
    switch (in.tag()) {
      case field::tensor_type::kElementType: info.type = element_type(in.integer()); break;
      case field::tensor_type::kShape:
        info.shape.emplace();
        for_each(in.message(), field::shape::kDimension,
                 [&](Message& shape) { info.shape->push_back(read_dimension(shape.message())); });
        break;
      default: in.skip();
    }
  }
}

ValueInfo read_value_info(Message in) {
  ValueInfo info;
  while (in.next()) {
    switch (in.tag()) {
      case field::value_info::kName: info.name = in.text(); break;
      case field::value_info::kType:
        for_each(in.message(), field::type::kTensor, [&](Message& type) { read_tensor_type(type.message(), info); });
        break;
      default: in.skip();
    }
  }
  if (info.shape && info.shape->size() > limits::kRank) {
    throw UserError("'{}' has {} axes, and the limit is {}", info.name, info.shape->size(), limits::kRank);
  }
  return info;
}

class Reader {
 public:
  Reader(const SharedBytes& bytes, const std::optional<std::filesystem::path>& path, OpenFile open)
      : bytes_(bytes), external_(path, open) {}

  void read_model(Model& model) {
    namespace f = field::model;
    bool has_graph = false;
    for (Message in({reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}, fields_); in.next();) {
      switch (in.tag()) {
        case f::kIrVersion:
          model.ir_version = in.integer();
          if (model.ir_version <= kNewestIrVersion) break;
          throw UserError("it has version {} of ONNX's file format, and the newest that this tensorweld knows is {}",
                          model.ir_version, kNewestIrVersion);
        case f::kProducerName: model.producer_name = in.text(); break;
        case f::kProducerVersion: model.producer_version = in.text(); break;
        case f::kDomain: model.domain = in.text(); break;
        case f::kModelVersion: model.model_version = in.integer(); break;
        case f::kDocString: model.doc_string = in.text(); break;
        case f::kGraph:
          model.graph = read_graph(in.message(), 0);
          has_graph = true;
          break;
        case f::kOpset: read_opset(in.message(), model.opsets); break;
        case f::kMetadata: read_entry(in.message(), model.metadata); break;
        case f::kFunction: model.functions.push_back(read_function(in.message())); break;
        default: in.skip();
      }
    }
    // A file that is cut between two fields is still well formed.
    if (!has_graph || model.opsets.empty()) throw protozero::end_of_buffer_exception();
    model.has_external_data = external_.is_used();
  }

 private:
  Graph read_graph(Message in, int depth) {
    namespace f = field::graph;
    if (depth > limits::kNesting) throw UserError("its graphs are nested more than {} deep", limits::kNesting);
    Graph graph;
    while (in.next()) {
      switch (in.tag()) {
        case f::kNode: graph.nodes.push_back(read_node(in.message(), depth)); break;
        case f::kName: graph.name = in.text(); break;
        case f::kInitializer: graph.initializers.push_back(read_tensor(in.message())); break;
        case f::kSparseInitializer: graph.initializers.push_back(read_sparse_tensor(in.message())); break;
        case f::kInput: graph.inputs.push_back(read_value_info(in.message())); break;
        case f::kOutput: graph.outputs.push_back(read_value_info(in.message())); break;
        case f::kValueInfo: graph.value_infos.push_back(read_value_info(in.message())); break;
        default: in.skip();
      }
    }
    return graph;
  }

  Function read_function(Message in) {
    namespace f = field::function;
    Function function;
    while (in.next()) {
      switch (in.tag()) {
        case f::kName: function.name = in.text(); break;
        case f::kDomain: function.domain = domain_of(in.text()); break;
        case f::kOverload: function.overload = in.text(); break;
        case f::kInput: function.inputs.push_back(in.text()); break;
        case f::kOutput: function.outputs.push_back(in.text()); break;
        case f::kAttributeName: function.attributes.push_back({in.text()}); break;
        case f::kAttribute: function.attributes.push_back(read_attribute(in.message(), 0)); break;
        case f::kNode: function.nodes.push_back(read_node(in.message(), 0)); break;
        case f::kOpset: read_opset(in.message(), function.opsets); break;
        default: in.skip();
      }
    }
    return function;
  }

  Node read_node(Message in, int depth) {
    namespace f = field::node;
    limits::check_node_count(++nodes_);
    Node node;
    while (in.next()) {
      switch (in.tag()) {
        case f::kInput: node.inputs.push_back(in.text()); break;
        case f::kOutput: node.outputs.push_back(in.text()); break;
        case f::kName: node.name = in.text(); break;
        case f::kOpType: node.op_type = in.text(); break;
        case f::kAttribute: node.attributes.push_back(read_attribute(in.message(), depth)); break;
        case f::kDomain: node.domain = domain_of(in.text()); break;
        case f::kOverload: node.overload = in.text(); break;
        default: in.skip();
      }
    }
    return node;
  }

  template <class T>
  static T& hold(Attribute& attribute) {
    return std::holds_alternative<T>(attribute.value) ? std::get<T>(attribute.value) : attribute.value.emplace<T>();
  }

  Attribute read_attribute(Message in, int depth) {
    namespace f = field::attribute;
    Attribute attribute;
    int64_t kind = 0;
    while (in.next()) {
      switch (in.tag()) {
        case f::kName: attribute.name = in.text(); break;
        case f::kReference: attribute.reference = in.text(); break;
        case f::kType: kind = in.integer(); break;
        case f::kFloat: attribute.value = in.real(); break;
        case f::kInt: attribute.value = in.integer(); break;
        case f::kString: attribute.value = in.text(); break;
        case f::kTensor: attribute.value = read_tensor(in.message()); break;
        case f::kSparseTensor: attribute.value = read_sparse_tensor(in.message()); break;
        case f::kGraph: attribute.value = std::make_shared<const Graph>(read_graph(in.message(), depth + 1)); break;
        case f::kFloats: in.append(hold<std::vector<float>>(attribute)); break;
        case f::kInts: in.append(hold<std::vector<int64_t>>(attribute)); break;
        case f::kStrings: hold<std::vector<std::string>>(attribute).push_back(in.text()); break;
        default: in.skip();
      }
    }
    // Writers may leave out a zero and an empty list.
    switch (attribute.reference.empty() ? kind : 0) {
      case field::kind::kFloat: hold<float>(attribute); break;
      case field::kind::kInt: hold<int64_t>(attribute); break;
      case field::kind::kString: hold<std::string>(attribute); break;
      case field::kind::kFloats: hold<std::vector<float>>(attribute); break;
      case field::kind::kInts: hold<std::vector<int64_t>>(attribute); break;
      case field::kind::kStrings: hold<std::vector<std::string>>(attribute); break;
      default: break;
    }
    return attribute;
  }

  Tensor read_tensor(Message in) {
    namespace f = field::tensor;
    Tensor tensor;
    std::vector<int64_t> numbers;
    std::map<std::string, std::string> entries;
    bool is_external = false;
    while (in.next()) {
      switch (in.tag()) {
        case f::kDims: in.append(tensor.dims); break;
        case f::kType: tensor.type = element_type(in.integer()); break;
        case f::kName: tensor.name = in.text(); break;
        case f::kRawData: {
          const protozero::data_view raw = in.view();
          tensor.data = bytes_.part(reinterpret_cast<const std::byte*>(raw.data()) - bytes_.data(), raw.size());
          break;
        }
        case f::kFloatData: in.append_bits(numbers, false); break;
        case f::kDoubleData: in.append_bits(numbers, true); break;
        case f::kInt32Data:
        case f::kInt64Data:
        case f::kUInt64Data: in.append(numbers); break;
        case f::kExternalData: read_entry(in.message(), entries); break;
        case f::kDataLocation: is_external = in.integer() == 1; break;
        default: in.skip();
      }
    }
    try {
      const size_t size = checked_byte_size(tensor);
      if (is_external) {
        tensor.data = external_.find(entries, size);
      } else if (!numbers.empty()) {
        tensor.data = SharedBytes(pack(numbers, tensor.type));
      }
      if (tensor.data.size() != size) {
        throw UserError("it is damaged: it has {} bytes, where its shape needs {}", tensor.data.size(), size);
      }
      if (tensor.type == ElementType::Bool) tensor.data = as_booleans(tensor.data);
    } catch (const UserError& error) {
      throw UserError("the tensor '{}': {}", tensor.name, error.what());
    }
    return tensor;
  }

  Tensor read_sparse_tensor(Message in) {
    Tensor values, indices, dense;
    while (in.next()) {
      switch (in.tag()) {
        case field::sparse_tensor::kValues: values = read_tensor(in.message()); break;
        case field::sparse_tensor::kIndices: indices = read_tensor(in.message()); break;
        case field::sparse_tensor::kDims: in.append(dense.dims); break;
        default: in.skip();
      }
    }
    dense.name = values.name;
    dense.type = values.type;
    const size_t size = checked_byte_size(dense), width = bit_width(dense.type) / 8;
    sparse_bytes_ += size;
    if (sparse_bytes_ > limits::kImpliedBytes) {
      throw UserError("with '{}', its sparse tensors are over the limit of 1 GiB", dense.name);
    }
    // An index is an offset, or a row of coordinates.
    const std::vector<int64_t> extents = indices.dims.size() == 2 ? dense.dims : std::vector{dense.elements()};
    const UserError damaged("the sparse tensor '{}' is damaged", dense.name);
    if (width == 0 || extents.empty() || indices.data.size() != values.elements() * extents.size() * sizeof(int64_t))
      throw damaged;
    std::vector<std::byte> bytes(size);
    const std::byte* next = indices.data.data();
    for (int64_t i = 0; i < values.elements(); ++i) {
      int64_t offset = 0;
      for (const int64_t extent : extents) {
        int64_t index = 0;
        std::memcpy(&index, std::exchange(next, next + sizeof index), sizeof index);
        if (index < 0 || index >= extent) throw damaged;
        offset = offset * extent + index;
      }
      std::memcpy(&bytes[offset * width], values.data.data() + i * width, width);
    }
    dense.data = SharedBytes(std::move(bytes));
    return dense;
  }

  const SharedBytes& bytes_;
  ExternalData external_;
  int64_t fields_ = 0;
  size_t nodes_ = 0, sparse_bytes_ = 0;
};

}  // namespace

Model read_model(const SharedBytes& bytes, const std::optional<std::filesystem::path>& path, OpenFile open) {
  Model model;
  std::string cause;
  try {
    limits::check_file_size(bytes.size());
    Reader(bytes, path, open).read_model(model);
    return model;
  } catch (const protozero::end_of_buffer_exception&) {
    cause = formatted("it is truncated or damaged: it ends too early, after {} bytes", bytes.size());
  } catch (const protozero::exception&) {
    cause = "it is damaged";
  } catch (const UserError& error) {
    cause = error.what();
  }
  // Every writer begins with the version.
  if (model.ir_version == 0 && bytes.size() <= limits::kFileBytes) cause = "it is a file of another kind";
  if (const auto kind = recognize_file(bytes.view())) cause = formatted("it is {}", *kind);
  throw UserError("cannot read {} as an ONNX model: {}", path ? to_utf8(*path) : "these bytes", cause);
}

}  // namespace tensorweld::onnx
