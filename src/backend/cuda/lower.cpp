#include "backend/cuda/lower.h"

#include "base/error.h"

namespace tensorweld::cuda {

Program lower(Graph /*graph*/, const Target& /*target*/) { throw InternalError("the CUDA back end cannot lower yet"); }

}  // namespace tensorweld::cuda
