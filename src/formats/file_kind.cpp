#include "formats/file_kind.h"

#include <algorithm>

namespace tensorweld {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view magic, description;
};

constexpr std::string_view kPlan = "a TensorRT plan, which only TensorRT can run; use the model that it was built from";
constexpr std::string_view kWeights = "a file of weights with no graph; load it in PyTorch and compile the module";

constexpr Signature kSignatures[] = {
    {0, "version https://git-lfs", "a Git LFS pointer to the real file; fetch that with 'git lfs pull'"},
    {0, "ftrt", kPlan},
    {0, "ptrt", kPlan},
    {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint; unpack it, or load it in PyTorch"},
    {0, "\x1f\x8b", "compressed with gzip; unpack it"},
    {0, "\x80\x02", "a Python pickle, such as a PyTorch checkpoint; load it in PyTorch and compile the module"},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "\x89WELD", "an engine file; open it with tensorweld.load"},
    {0, "GGUF", "a GGUF file, which has no graph"},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model; convert it to ONNX"},
    {4, "ORTM", "in ONNX Runtime's own format; use the .onnx file that it was made from"},
    {4, "TFL3", "a TensorFlow Lite model; convert it to ONNX"},
    {6, "\0\0{\""sv, kWeights},
};

}  // namespace

std::optional<std::string_view> recognize_file(std::span<const std::byte> contents) {
  if (contents.empty()) return "empty";
  std::string_view head(reinterpret_cast<const char*>(contents.data()), std::min<size_t>(contents.size(), 256));
  if (head.starts_with("\xef\xbb\xbf")) head.remove_prefix(3);
  for (const auto& [offset, magic, description] : kSignatures) {
    if (head.size() > offset && head.substr(offset).starts_with(magic)) return description;
  }
  const auto is_text = [](unsigned char c) { return c >= ' ' || c == '\t' || c == '\r' || c == '\n'; };
  if (!std::ranges::all_of(head, is_text)) return std::nullopt;
  const size_t first = head.find_first_not_of(" \t\r\n");
  if (first != std::string_view::npos && head[first] == '<') {
    return "an HTML or XML page; download the file itself, not the page that shows it";
  }
  return "text";
}

}  // namespace tensorweld
