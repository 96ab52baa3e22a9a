// An ONNX model as plain structs, and its wire format. The names follow onnx.proto.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/bytes.h"
#include "base/limits.h"
#include "tensorweld/dtype.h"

namespace tensorweld::onnx {

/// The newest version of the file format that is understood.
constexpr int64_t kNewestIrVersion = 14;

/// TensorProto.DataType
enum class ElementType : int32_t {
  Undefined,
  Float,
  UInt8,
  Int8,
  UInt16,
  Int16,
  Int32,
  Int64,
  String,
  Bool,
  Float16,
  Double,
  UInt32,
  UInt64,
  Complex64,
  Complex128,
  BFloat16,
  Float8E4M3FN,
  Float8E4M3FNUZ,
  Float8E5M2,
  Float8E5M2FNUZ,
  UInt4,
  Int4,
  Float4E2M1,
  Float8E8M0,
  UInt2,
  Int2,
  Float6E2M3,
  Float6E3M2,
};

/// Throws UserError for a number that names no type.
ElementType element_type(int64_t number);
ElementType element_type(DType dtype);
/// Nothing for a type that the IR lacks.
std::optional<DType> dtype_of(ElementType type);
/// As NumPy and ml_dtypes spell it.
std::string_view name_of(ElementType type);
/// 0 for strings.
int bit_width(ElementType type);

struct Tensor {
  std::string name;
  ElementType type = ElementType::Undefined;
  std::vector<int64_t> dims;
  /// As in `raw_data`, wherever and however the file kept the values: row-major, with elements of less than a byte
  /// packed from the lowest bit up. Empty for strings.
  SharedBytes data;

  int64_t elements() const;
};

/// Unknown, fixed or named.
using Dimension = std::variant<std::monostate, int64_t, std::string>;

struct ValueInfo {
  std::string name;
  ElementType type = ElementType::Undefined;    ///< Undefined for all but tensors.
  std::optional<std::vector<Dimension>> shape;  ///< Absent where even the rank is unknown.
};

struct Graph;

struct Attribute {
  std::string name;
  /// Empty for a reference, and for the kinds that no tensor operator has.
  std::variant<std::monostate, int64_t, float, std::string, Tensor, std::shared_ptr<const Graph>, std::vector<int64_t>,
               std::vector<float>, std::vector<std::string>>
      value;
  std::string reference;  ///< In a function, the caller's attribute that this one stands for.
};

struct Node {
  std::string op_type;
  std::vector<std::string> inputs, outputs;  ///< An empty name leaves an optional one out.
  std::vector<Attribute> attributes;
  std::string name;
  std::string domain;  ///< "ai.onnx" is read as "".
  std::string overload;
};

struct Graph {
  std::string name;
  std::vector<Node> nodes;
  std::vector<Tensor> initializers;  ///< Sparse ones are read as dense.
  std::vector<ValueInfo> inputs, outputs, value_infos;
};

/// Versions by domain.
using Opsets = std::map<std::string, int64_t, std::less<>>;

struct Function {
  std::string name, domain, overload;
  std::vector<std::string> inputs, outputs;
  std::vector<Attribute> attributes;  ///< With their defaults, if they have any.
  std::vector<Node> nodes;
  Opsets opsets;
};

struct Model {
  int64_t ir_version = 0;
  Opsets opsets;
  std::string producer_name, producer_version, domain, doc_string;
  int64_t model_version = 0;
  std::map<std::string, std::string> metadata;
  Graph graph;
  std::vector<Function> functions;
  bool has_external_data = false;  ///< Whether some tensor was read from another file.
};

/// map_file, or a function that copies where a file might change while the model is kept.
using OpenFile = SharedBytes (*)(const std::filesystem::path&);

/// Tensors share `bytes` or their external file; none that is stored raw is copied. `path` is where the
/// bytes came from, and external data must lie in its folder. Throws UserError, by cause, for all but a sound model.
Model read_model(const SharedBytes& bytes, const std::optional<std::filesystem::path>& path = {},
                 OpenFile open = map_file);

/// Throws UserError beyond limits::kFileBytes.
std::vector<std::byte> write_model(const Model& model);
/// Writes atomically. A model too large for one file keeps its large tensors in `<path>.<digest>.data`, and
/// such a file of the model that it replaces is removed.
void save_model(const Model& model, const std::filesystem::path& path, size_t largest_file = limits::kFileBytes);

}  // namespace tensorweld::onnx
