#include "formats/npy.h"

#include <algorithm>
#include <charconv>

#include "formats/byte_stream.h"

namespace tensorweld {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

/// The text from the value of `key` on, in a header such as {'descr': '<f4', 'fortran_order': False, 'shape': (2,), }.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t start = header.find_first_not_of(
      "'\": ", header.find(key) == std::string_view::npos ? header.size() : header.find(key) + key.size());
  if (start == std::string_view::npos) throw UserError("it is damaged: its header lacks '{}'", key);
  return header.substr(start);
}

/// Of a type such as "<f4".
DType dtype_of(std::string_view type) {
  if (type.size() == 3 && std::string_view("<>|=").find(type[0]) != std::string_view::npos) {
    if (type.substr(1) == "b1") return DType::Bool;
    const char* kind = type[1] == 'f' ? "float" : type[1] == 'i' ? "int" : type[1] == 'u' ? "uint" : "";
    const auto dtype = dtype_named(formatted("{}{}", kind, 8 * (type[2] - '0')));
    if (dtype && *dtype != DType::Float8) return *dtype;
  }
  throw UserError("expected an array of real numbers or booleans, got the type '{}'", type);
}

std::vector<int64_t> shape_of(std::string_view text) {
  if (!text.starts_with('(') || text.find(')') == std::string_view::npos)
    throw UserError("it is damaged: it has no shape");
  text = text.substr(0, text.find(')'));
  std::vector<int64_t> shape;
  for (size_t place = 1; (place = text.find_first_not_of(", L", place)) != std::string_view::npos;) {
    const auto [end, error] = std::from_chars(text.data() + place, text.data() + text.size(), shape.emplace_back());
    if (error != std::errc()) throw UserError("it is damaged: its shape is {})", text);
    place = end - text.data();
  }
  return shape;
}

SharedBytes normalized(const HostTensor& tensor, bool is_column_major, bool is_big_endian) {
  const size_t width = byte_size(tensor.dtype);
  std::vector<std::byte> bytes(tensor.bytes.size());
  for (size_t element = 0; element < bytes.size() / width; ++element) {
    size_t source = element;
    if (is_column_major) {
      source = 0;
      size_t rest = element;
      for (auto size = tensor.shape.rbegin(); size != tensor.shape.rend(); rest /= *size++) {
        source = source * *size + rest % *size;
      }
    }
    const std::span target = std::span(bytes).subspan(element * width, width);
    std::ranges::copy(tensor.bytes.view().subspan(source * width, width), target.begin());
    if (is_big_endian) std::ranges::reverse(target);
  }
  return SharedBytes(std::move(bytes));
}

}  // namespace

bool is_npy(const SharedBytes& contents) { return text_of(contents).starts_with(kMagic); }

HostTensor read_npy(const SharedBytes& contents) {
  if (!is_npy(contents)) throw UserError("expected a NumPy array");
  ByteReader reader(contents, kMagic.size());
  const int version = reader.number<uint8_t>();
  reader.take(1);
  if (version < 1 || version > 3) throw UserError("expected NumPy's format 1, 2 or 3, got {}", version);
  const std::string_view header =
      text_of(reader.take(version == 1 ? reader.number<uint16_t>() : reader.number<uint32_t>()));
  std::string_view type = value_of(header, "descr");
  type = type.substr(0, type.find_first_of("'\""));
  HostTensor tensor{"", dtype_of(type), shape_of(value_of(header, "shape")), reader.take(reader.remaining())};
  check_size(tensor);
  const bool is_column_major = value_of(header, "fortran_order").starts_with("True");
  if (is_column_major || type[0] == '>') tensor.bytes = normalized(tensor, is_column_major, type[0] == '>');
  return tensor;
}

SharedBytes to_npy(const HostTensor& tensor) {
  if (tensor.dtype == DType::BFloat16 || tensor.dtype == DType::Float8) {
    throw UserError("'{}' is {}, which NumPy lacks; use .safetensors", tensor.name, tensor.dtype);
  }
  std::string header = formatted("{{'descr': '<{}{}', 'fortran_order': False, 'shape': (",
                                 name_of(tensor.dtype).front(), byte_size(tensor.dtype));
  for (const int64_t size : tensor.shape) header += formatted("{}, ", size);
  header += "), }";
  constexpr size_t kAlignment = 64;
  constexpr size_t kPrefixBytes = 10;
  header.append(kAlignment - 1 - (kPrefixBytes + header.size()) % kAlignment, ' ') += '\n';
  ByteWriter writer;
  writer.append(kMagic);
  writer.numbers<uint8_t>(1, 0);
  writer.numbers<uint16_t>(header.size());
  writer.append(header);
  writer.append(tensor.bytes.view());
  return SharedBytes(std::move(writer.bytes));
}

}  // namespace tensorweld
