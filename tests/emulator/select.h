// How a C++ test gets a GPU.
#pragma once

#include <cstdint>

namespace tensorweld::emulator {

/// Linking `tensorweld_emulated_gpu` makes the emulator the process's GPU, unless TENSORWELD_TEST_GPU is set.
bool is_selected();

/// How often a function of the driver has been called; with null, all of them.
int64_t driver_calls(const char* symbol = nullptr);
int64_t allocated_bytes();

}  // namespace tensorweld::emulator
