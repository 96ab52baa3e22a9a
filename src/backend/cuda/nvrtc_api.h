// The part of NVRTC's interface that we use. A test compares it with nvrtc.h.
#pragma once

#include <cstddef>

namespace tensorweld::cuda {

using NvrtcProgram = struct OpaqueNvrtcProgram*;

/// X(our name, exported symbol, parameters...). Each returns an int, which is 0 for success.
#define TW_NVRTC_FUNCTIONS(X)                                                                             \
  X(get_version, nvrtcVersion, int*, int*)                                                                \
  X(get_capability_count, nvrtcGetNumSupportedArchs, int*)                                                \
  X(get_capabilities, nvrtcGetSupportedArchs, int*)                                                       \
  X(create_program, nvrtcCreateProgram, NvrtcProgram*, const char*, const char*, int, const char* const*, \
    const char* const*)                                                                                   \
  X(destroy_program, nvrtcDestroyProgram, NvrtcProgram*)                                                  \
  X(compile_program, nvrtcCompileProgram, NvrtcProgram, int, const char* const*)                          \
  X(get_log_size, nvrtcGetProgramLogSize, NvrtcProgram, size_t*)                                          \
  X(get_log, nvrtcGetProgramLog, NvrtcProgram, char*)                                                     \
  X(get_cubin_size, nvrtcGetCUBINSize, NvrtcProgram, size_t*)                                             \
  X(get_cubin, nvrtcGetCUBIN, NvrtcProgram, char*)                                                        \
  X(get_ptx_size, nvrtcGetPTXSize, NvrtcProgram, size_t*)                                                 \
  X(get_ptx, nvrtcGetPTX, NvrtcProgram, char*)

}  // namespace tensorweld::cuda
