// What a build with TENSORWELD_CUDA=OFF has in place of the CUDA back end.
#include "backend/cuda/compile.h"
#include "backend/cuda/lower.h"
#include "base/error.h"
#include "runtime/cuda_device.h"

namespace tensorweld::cuda {
namespace {

[[noreturn]] void refuse() { throw UserError("{}", unavailable_reason()); }

}  // namespace

const Target& known_target(int) { refuse(); }
Program lower(Graph, const Target&) { refuse(); }
Program lower_and_trace(Graph&, const Target&, Choices&, std::vector<Store>&) { refuse(); }
void compile_kernels(Program&, BinaryFormat) { refuse(); }
Program compile_program(Graph, const Target&) { refuse(); }
std::unique_ptr<Executable> build(Graph, std::span<const WeightData>, int, const Tailoring&, RuntimeOptions) {
  refuse();
}
Nvrtc::Nvrtc(int, BinaryFormat) { refuse(); }
std::string Nvrtc::description() const { refuse(); }

}  // namespace tensorweld::cuda
