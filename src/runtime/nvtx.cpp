// NVTX is a header of the CUDA toolkit, which building does not need, so its handshake is declared here: a profiler
// names its library in the environment, and that library fills in tables of functions that we hand it.
#include "runtime/nvtx.h"

#include <array>
#include <cstdint>

#include "base/environment.h"
#include "base/error.h"
#include "base/library.h"
#include "base/log.h"

namespace tensorweld::cuda {
namespace {

using Hook = void (*)();

constexpr int kModules = 7, kCoreModule = 1;
constexpr unsigned kHooksPerModule = 32, kPushHook = 9, kPopHook = 11;
constexpr uint32_t kCallbacksTable = 1, kVersionTable = 3, kNvtxVersion = 3;

std::array<std::array<Hook, kHooksPerModule>, kModules> hooks;
std::array<std::array<Hook*, kHooksPerModule + 1>, kModules> places;

int get_module_table(int module, Hook*** table, unsigned* size) {
  if (module < kCoreModule || module >= kModules) return 0;
  for (unsigned i = 0; i < kHooksPerModule; ++i) places[module][i] = &hooks[module][i];
  if (table != nullptr) *table = places[module].data();
  if (size != nullptr) *size = kHooksPerModule;
  return 1;
}

const void* get_export_table(uint32_t id) {
  static constexpr struct {
    size_t size;
    int (*get_module_table)(int, Hook***, unsigned*);
  } kCallbacks{sizeof(kCallbacks), get_module_table};
  static constexpr struct {
    size_t size;
    uint32_t version, reserved;
    void (*set_profiler_version)(uint32_t);
  } kVersion{sizeof(kVersion), kNvtxVersion, 0, [](uint32_t /*version*/) {}};
  if (id == kCallbacksTable) return &kCallbacks;
  return id == kVersionTable ? &kVersion : nullptr;
}

bool attach_profiler() {
  const auto path = environment_path("NVTX_INJECTION64_PATH");
  if (!path) return false;
  try {
    int (*initialize)(const void* (*)(uint32_t)) = nullptr;
    Library(*path).bind(initialize, "InitializeInjectionNvtx2");
    return initialize(get_export_table) != 0 && hooks[kCoreModule][kPushHook] != nullptr &&
           hooks[kCoreModule][kPopHook] != nullptr;
  } catch (const UserError& error) {
    log_warning("there will be no NVTX ranges: {}", error.what());
    return false;
  }
}

}  // namespace

bool NvtxRange::is_profiled() {
  static const bool attached = attach_profiler();
  return attached;
}

void NvtxRange::push(const std::string& name) {
  reinterpret_cast<int (*)(const char*)>(hooks[kCoreModule][kPushHook])(name.c_str());
}

void NvtxRange::pop() { reinterpret_cast<int (*)()>(hooks[kCoreModule][kPopHook])(); }

}  // namespace tensorweld::cuda
