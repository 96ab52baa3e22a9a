#include "emulator/select.h"

#include <cstdlib>
#include <optional>

#include "base/environment.h"
#include "base/library.h"

namespace tensorweld::emulator {
namespace {

std::optional<Library> select() {
  setenv("TENSORWELD_CACHE_DIR", TW_EMULATOR_FOLDER "/cache", /*replace=*/0);
  if (environment("TENSORWELD_TEST_GPU")) return std::nullopt;
  setenv("CUDA_PATH", TW_EMULATOR_FOLDER, /*replace=*/1);
  // Once it is open, it is what the bare name "libcuda.so.1" finds.
  return Library(TW_EMULATOR_FOLDER "/lib/libcuda.so.1");
}

const std::optional<Library> driver = select();

}  // namespace

bool is_selected() { return driver.has_value(); }

int64_t driver_calls(const char* symbol) {
  int64_t (*function)(const char*) = nullptr;
  driver.value().bind(function, "tensorweld_emulator_calls");
  return function(symbol);
}

int64_t allocated_bytes() {
  int64_t (*function)() = nullptr;
  driver.value().bind(function, "tensorweld_emulator_allocated_bytes");
  return function();
}

}  // namespace tensorweld::emulator
