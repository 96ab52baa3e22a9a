#include "formats/onnx_external_data.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/files.h"
#include "formats/file_kind.h"

namespace tensorweld::onnx {
namespace {

namespace fs = std::filesystem;

size_t number_or(const std::map<std::string, std::string>& entries, const std::string& key, size_t fallback) {
  const auto found = entries.find(key);
  if (found == entries.end()) return fallback;
  const std::string& text = found->second;
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw UserError("the {} of its external data is '{}', which is not a count of bytes", key, text);
  }
  return number;
}

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

/// In the Hugging Face cache a model and its data are both links: to files that lie side by side, or on from there
/// into a store that the whole cache shares.
bool is_blob_of(const fs::path& model, const fs::path& folder, const fs::path& file) {
  std::error_code error;
  const fs::path target = fs::read_symlink(model, error);
  if (error) return false;
  if (file.parent_path() == fs::canonical((folder / target).parent_path(), error)) return true;
  const fs::path store = file.parent_path().parent_path();
  return is_within(folder, store.parent_path()) && fs::exists(store / ".huggingface-shared-blobs", error);
}

}  // namespace

fs::path ExternalData::resolve(const std::string& location) const {
  if (!model_) {
    throw UserError("its values are in the file '{}', which cannot be found from a model in memory; pass its path",
                    location);
  }
  std::u8string portable(location.begin(), location.end());
  std::ranges::replace(portable, u8'\\', u8'/');  // As written on Windows.
  const fs::path relative = fs::path(portable).lexically_normal();
  if (relative.empty() || relative.has_root_path() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos) {
    throw UserError("its external data is at '{}', which is outside the model's folder", location);
  }
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(*model_, error).parent_path(), error);
  const fs::path file = fs::canonical(folder / relative, error);
  if (error) throw UserError("cannot read its external data {}: {}", to_utf8(folder / relative), error.message());
  if (!is_within(file, folder) && !is_blob_of(*model_, folder, file)) {
    throw UserError("its external data '{}' is a link to a file outside the model's folder", location);
  }
  return file;
}

SharedBytes ExternalData::find(const std::map<std::string, std::string>& entries, size_t size) {
  const auto named = entries.find("location");
  if (named == entries.end()) throw UserError("its external data has no location");
  const std::string& location = named->second;
  if (!files_.contains(location)) files_.emplace(location, open_(resolve(location)));
  const SharedBytes& file = files_.at(location);

  const size_t offset = number_or(entries, "offset", 0);
  const size_t length = number_or(entries, "length", size);
  if (length != size) throw UserError("its external data has {} bytes, where its shape needs {}", length, size);
  if (offset > file.size() || size > file.size() - offset) {
    throw UserError("it needs {} bytes from offset {} of '{}', which has {} and is {}", size, offset, location,
                    file.size(), recognize_file(file.view()).value_or("truncated"));
  }
  return file.part(offset, size);
}

}  // namespace tensorweld::onnx
