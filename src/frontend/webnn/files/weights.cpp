#include "frontend/webnn/files/weights.h"

#include <algorithm>
#include <cctype>
#include <cstring>

#include "base/files.h"
#include "frontend/webnn/files/json.h"

namespace tensorweld::webnn {
namespace {

namespace fs = std::filesystem;

/// The header's length, little-endian as every supported machine is, opens a safetensors file.
constexpr size_t kLengthBytes = sizeof(uint64_t);

std::string safetensors_name(Type type) {
  std::string name = short_name(type);
  for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
  return name;
}

/// The first that exists, or an empty path.
fs::path first_beside(const fs::path& graph, std::initializer_list<fs::path> names) {
  std::error_code ignored;
  for (const fs::path& name : names) {
    if (fs::exists(graph.parent_path() / name, ignored)) return graph.parent_path() / name;
  }
  return {};
}

}  // namespace

Weights::Weights(const fs::path& graph, fs::path manifest, fs::path data) : path_(std::move(data)) {
  const auto own = [&](const char* extension) { return graph.filename().replace_extension(extension); };
  if (path_.empty() && manifest.empty()) path_ = first_beside(graph, {own("safetensors"), "model.safetensors"});
  if (path_.empty()) path_ = first_beside(graph, {own("weights"), "model.weights"});
  if (manifest.empty()) manifest = first_beside(graph, {own("manifest.json"), "manifest.json", "model.manifest.json"});
  is_safetensors_ = path_.extension() == ".safetensors";
  if (path_.empty() || (!is_safetensors_ && manifest.empty())) {
    fail(
        "expected {}, model.safetensors, or manifest.json and model.weights beside the graph, or the paths of such "
        "files",
        to_utf8(own("safetensors")));
  }
  contents_ = read_file(path_);
  try {
    is_safetensors_ ? index_safetensors() : index_manifest(manifest);
  } catch (const std::exception& error) {
    fail("{}: {}", to_utf8(is_safetensors_ ? path_ : manifest), error.what());
  }
}

void Weights::index_safetensors() {
  uint64_t length = 0;
  if (contents_.size() >= kLengthBytes) std::memcpy(&length, contents_.data(), kLengthBytes);
  if (length == 0 || length > contents_.size() - kLengthBytes) fail("expected a safetensors header");
  data_ = std::span(contents_).subspan(kLengthBytes + length);
  const Json header = Json::parse(as_text(contents_).substr(kLengthBytes, length));
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const Json& offsets = entry.at("data_offsets");
    entries_[name] = {entry.at("dtype").get<std::string>(), shape_from(entry.at("shape")),
                      offsets.at(0).get<uint64_t>(), offsets.at(1).get<uint64_t>()};
  }
}

void Weights::index_manifest(const fs::path& manifest) {
  data_ = contents_;
  const Json json = Json::parse(as_text(read_file(manifest)));
  if (json.value("endianness", "little") != "little") fail("expected little-endian weights");
  for (const auto& [name, entry] : json.at("tensors").items()) {
    const auto begin = entry.at("byteOffset").get<uint64_t>();
    entries_[name] = {entry.at("dataType").get<std::string>(), shape_from(entry.at("shape")), begin,
                      begin + entry.at("byteLength").get<uint64_t>()};
  }
}

Bytes Weights::read(const Document::Tensor& constant) const {
  const std::string& key = constant.weights_key.value();
  auto found = entries_.find(key);
  if (found == entries_.end()) {
    const auto matches = [&](const auto& entry) { return sanitized(entry.first) == sanitized(key); };
    const auto count = std::ranges::count_if(entries_, matches);
    if (count != 1) fail("expected one tensor called '{}' in {}, got {}", key, to_utf8(path_), count);
    found = std::ranges::find_if(entries_, matches);
  }
  const auto& [type, shape, begin, end] = found->second;
  const Type expected = constant.descriptor.dataType;
  if (type != (is_safetensors_ ? safetensors_name(expected) : std::string(name_of(expected))) ||
      shape != constant.descriptor.shape) {
    fail("expected {} for '{}' in {}, got {} {}", describe(constant.descriptor), key, to_utf8(path_), type,
         Argument(shape).to_string());
  }
  if (begin > end || end > data_.size()) {
    fail("expected '{}' within the {} bytes of data in {}, got bytes {} to {}", key, data_.size(), to_utf8(path_),
         begin, end);
  }
  return std::make_shared<std::vector<std::byte>>(data_.data() + begin, data_.data() + end);
}

std::vector<std::byte> to_safetensors(const Document& document) {
  Json header = Json::object();
  std::vector<std::byte> data;
  for (const Document::Tensor& constant : document.constants) {
    if (!constant.weights_key) continue;
    header[*constant.weights_key] = {{"dtype", safetensors_name(constant.descriptor.dataType)},
                                     {"shape", fixed_sizes(constant.descriptor.shape)},
                                     {"data_offsets", {data.size(), data.size() + constant.bytes->size()}}};
    data.insert(data.end(), constant.bytes->begin(), constant.bytes->end());
  }
  std::string text = std::string(kLengthBytes, ' ') + header.dump();
  text.append(kLengthBytes - text.size() % kLengthBytes, ' ');
  const uint64_t length = text.size() - kLengthBytes;
  std::memcpy(text.data(), &length, kLengthBytes);
  const auto front = std::as_bytes(std::span(text));
  data.insert(data.begin(), front.begin(), front.end());
  return data;
}

}  // namespace tensorweld::webnn
