#include "engine/engine_file.h"
#include "tensorweld/c_api.h"

int32_t tensorweld_abi_version() { return TENSORWELD_ABI_VERSION; }
const char* tensorweld_version() { return tensorweld::library_version(); }
