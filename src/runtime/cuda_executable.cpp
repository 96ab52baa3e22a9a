#include "runtime/cuda_executable.h"

#include <optional>

#include "base/environment.h"
#include "base/error.h"
#include "runtime/arena.h"
#include "runtime/profile.h"

namespace tensorweld::cuda {
namespace {

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(Program program, std::span<const WeightData> weights, int device, const RuntimeOptions& options)
      : context_(primary_context(device)),
        program_(std::in_place, std::move(program), weights, device, options),
        arenas_(std::in_place, *program_) {}

  ~CudaExecutable() override {
    const ContextScope context(context_, std::nothrow);
    const RelaxedCaptureScope relaxed;
    driver().synchronize_context.unchecked();
    arenas_.reset();
    program_.reset();
  }

  void run(const Call& call) override {
    require_all_tensors(call);
    program_->throw_if_faulted();
    const ContextScope context(context_);
    arenas_->launch(call);
  }

  void synchronize() override {
    const ContextScope context(context_);
    // The streams that calls were queued on may no longer exist.
    driver().synchronize_context();
    program_->throw_if_faulted();
  }

  ExecutableSummary summary() const override {
    Bindings typical;
    for (const Size& symbol : program_->symbols()) typical[symbol.to_string()] = symbol.typical();
    ExecutableSummary summary{.device = device_name(program_->device()),
                              .weight_bytes = static_cast<int64_t>(program_->resident_bytes()),
                              .arena_bytes = program_->arena_layout(typical).bytes};
    for (const Step& step : program_->plan().steps) summary.steps.push_back(step.summary);
    return summary;
  }

  std::vector<double> profile(const Call& call) override {
    require_all_tensors(call);
    synchronize();
    const ContextScope context(context_);
    std::vector<double> times = time_steps(*program_, call);
    program_->take_fault();  // Repeated runs can drive state out of range. Only the real call counts.
    run(call);
    synchronize();
    return times;
  }

 private:
  void require_all_tensors(const Call& call) const {
    const Signature& signature = program_->signature();
    if (call.inputs.size() != signature.inputs.size() || call.outputs.size() != signature.outputs.size()) {
      throw UserError("expected {} inputs and {} outputs, got {} and {}", signature.inputs.size(),
                      signature.outputs.size(), call.inputs.size(), call.outputs.size());
    }
  }

  Context context_;
  // Optional only so that the destructor can release them while the context is current.
  std::optional<LoadedProgram> program_;
  std::optional<ArenaPool> arenas_;
};

}  // namespace

RuntimeOptions RuntimeOptions::from_environment() {
  const auto debug = environment("TENSORWELD_DEBUG");
  if (!debug) return {};
  if (*debug != "serial") throw UserError("TENSORWELD_DEBUG: expected \"serial\", got \"{}\"", *debug);
  return {.dependent_launch = false, .reuse_memory = false};
}

std::unique_ptr<Executable> load(Program program, std::span<const WeightData> weights, int device,
                                 RuntimeOptions options) {
  const ContextScope context(primary_context(device));
  return std::make_unique<CudaExecutable>(std::move(program), weights, device, options);
}

}  // namespace tensorweld::cuda
