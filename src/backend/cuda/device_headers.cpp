#include "backend/cuda/device_headers.h"

#include <algorithm>

namespace tensorweld::cuda {
namespace {

void collect(std::string_view text, std::span<const Header> available, std::vector<Header>& found) {
  constexpr std::string_view kDirective = "#include \"";
  for (size_t start = text.find(kDirective); start != std::string_view::npos; start = text.find(kDirective, start)) {
    start += kDirective.size();
    const std::string_view name = text.substr(start, text.find('"', start) - start);
    const auto header = std::ranges::find(available, name, &Header::name);
    if (header == available.end() || std::ranges::count(found, name, &Header::name) > 0) continue;
    found.push_back(*header);
    collect(header->text, available, found);
  }
}

}  // namespace

std::vector<Header> included_headers(std::string_view source, std::span<const Header> available) {
  std::vector<Header> found;
  collect(source, available, found);
  return found;
}

}  // namespace tensorweld::cuda
