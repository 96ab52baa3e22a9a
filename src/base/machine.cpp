#include "base/machine.h"

#include <filesystem>
#include <fstream>

#include "base/environment.h"

namespace tensorweld {

namespace fs = std::filesystem;

bool has_nvidia_card() {
  std::error_code error;
#ifdef _WIN32
  return fs::exists(environment_path("SystemRoot").value_or("C:\\Windows") / "System32" / "nvapi64.dll", error);
#else
  if (fs::exists("/dev/nvidiactl", error) || fs::exists("/usr/lib/wsl/lib/libcuda.so.1", error)) return true;
  const auto first_word = [](const fs::path& file) {
    std::string word;
    std::ifstream(file) >> word;
    return word;
  };
  constexpr std::string_view kNvidia = "0x10de";
  constexpr std::string_view kDisplayController = "0x03";
  for (fs::directory_iterator card("/sys/bus/pci/devices", error), end; !error && card != end; card.increment(error)) {
    if (first_word(card->path() / "vendor") != kNvidia) continue;
    if (first_word(card->path() / "class").starts_with(kDisplayController)) return true;
  }
  return false;
#endif
}

}  // namespace tensorweld
