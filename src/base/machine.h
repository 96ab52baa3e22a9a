#pragma once

namespace tensorweld {

/// Whether the machine has an NVIDIA GPU, with or without a working driver. It does not start CUDA.
bool has_nvidia_card();

}  // namespace tensorweld
