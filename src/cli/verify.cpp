#include "base/files.h"
#include "cli/model_arguments.h"
#include "cli/progress.h"
#include "library/building.h"
#include "library/verification.h"
#include "weld/archive.h"

namespace tensorweld {

namespace weld {
TW_FIELDS(Culprit, step, kernel, detail, layers, problem, reproducer)
TW_FIELDS(Verification, passed, outputs, not_finite, kernels_checked, culprit)
}  // namespace weld

namespace cli {
namespace {

struct VerifyArguments {
  ModelArguments model;
  double tolerance = -1;
  std::string reproducer;
};

Result verify(VerifyArguments& arguments) {
  Progress progress(2);
  progress.begin("Reading");
  const EngineSource source = arguments.model.read();
  VerifyOptions options{arguments.model.placement()};
  if (arguments.tolerance >= 0) options.tolerance = arguments.tolerance;
  if (!arguments.reproducer.empty()) options.reproducer = from_utf8(arguments.reproducer);
  progress.begin("Comparing with the CPU");
  const Verification verification = verify_engine(source, arguments.model.inputs_for(source.file, true), options);
  return {verification.to_string(), weld::to_json(verification), verification.passed ? kSuccess : kWrongResults};
}

}  // namespace

Command verify_command(const Host& host) {
  auto arguments = std::make_shared<VerifyArguments>(VerifyArguments{ModelArguments(host)});
  ModelArguments& model = arguments->model;
  return {"verify", "Name the first kernel that departs from the CPU, or that gives NaN",
          "  tensorweld verify model.weld -i inputs.npz --reproducer fault",
          joined({model.model_options(),
                  model.input_options(),
                  {{"--rtol", &arguments->tolerance,
                    "As a share of a tensor's largest value. By default it follows the dtypes"},
                   {"--reproducer", &arguments->reproducer,
                    "Save that kernel's part of the model as NAME.weld, and its operands as NAME.safetensors"}},
                  model.placement_options()}),
          [arguments] { return verify(*arguments); }};
}

}  // namespace cli
}  // namespace tensorweld
