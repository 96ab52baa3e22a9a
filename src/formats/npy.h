#pragma once

#include "formats/tensor_files.h"

namespace tensorweld {

bool is_npy(const SharedBytes& contents);
/// Takes either byte order and either order of axes. An array of objects is refused, never unpickled.
HostTensor read_npy(const SharedBytes& contents);
SharedBytes to_npy(const HostTensor& tensor);

}  // namespace tensorweld
