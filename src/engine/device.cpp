#include "tensorweld/device.h"

#include <charconv>

#include "base/error.h"

namespace tensorweld {

Device Device::parse(std::string_view text) {
  if (text == "cpu") return {};
  Device device{Kind::Cuda, 0};
  if (text == "cuda") return device;
  constexpr std::string_view kPrefix = "cuda:";
  if (text.starts_with(kPrefix)) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + kPrefix.size(), end, device.index);
    if (error == std::errc() && stop == end && device.index >= 0) return device;
  }
  throw UserError("expected the device 'cpu', 'cuda' or 'cuda:<index>', got '{}'", text);
}

std::string Device::to_string() const { return is_cuda() ? formatted("cuda:{}", index) : "cpu"; }

}  // namespace tensorweld
