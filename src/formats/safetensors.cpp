#include "formats/safetensors.h"

#include <nlohmann/json.hpp>

#include "formats/byte_stream.h"

namespace tensorweld {

using Json = nlohmann::json;

bool is_safetensors(const SharedBytes& contents) {
  // The header's length, whose upper half is zero, and the start of its JSON.
  return contents.size() > sizeof(uint64_t) &&
         text_of(contents).substr(4).starts_with(std::string_view("\0\0\0\0{", 5));
}

std::vector<SafetensorsEntry> read_safetensors(const SharedBytes& contents) {
  if (!is_safetensors(contents)) throw UserError("expected a safetensors header");
  ByteReader reader(contents);
  const std::string_view text = text_of(reader.take(reader.number<uint64_t>()));
  const SharedBytes data = reader.take(reader.remaining());
  std::vector<SafetensorsEntry> entries;
  try {
    const Json header = Json::parse(text);
    for (const auto& [name, entry] : header.items()) {
      if (name == "__metadata__") continue;
      const auto [begin, end] = entry.at("data_offsets").get<std::array<uint64_t, 2>>();
      if (begin > end || end > data.size()) {
        throw UserError("it is truncated or damaged: expected '{}' within the {} bytes of data, got bytes {} to {}",
                        name, data.size(), begin, end);
      }
      entries.push_back({name, entry.at("dtype").get<std::string>(), entry.at("shape").get<std::vector<int64_t>>(),
                         data.part(begin, end - begin)});
    }
  } catch (const Json::exception& error) {
    throw UserError("its header is damaged: {}", error.what());
  }
  return entries;
}

SharedBytes to_safetensors(const std::vector<SafetensorsEntry>& entries) {
  Json header = Json::object();
  size_t offset = 0;
  for (const auto& [name, dtype, shape, bytes] : entries) {
    if (header.contains(name)) throw UserError("two tensors are called '{}'", name);
    header[name] = {{"dtype", dtype}, {"shape", shape}, {"data_offsets", {offset, offset + bytes.size()}}};
    offset += bytes.size();
  }
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.append(sizeof(uint64_t) - text.size() % sizeof(uint64_t), ' ');
  ByteWriter writer;
  writer.numbers<uint64_t>(text.size());
  writer.append(text);
  for (const SafetensorsEntry& entry : entries) writer.append(entry.bytes.view());
  return SharedBytes(std::move(writer.bytes));
}

}  // namespace tensorweld
