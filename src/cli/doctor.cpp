#include <array>

#include "cli/command.h"
#include "compiler/doctor.h"
#include "engine/engine_file.h"
#include "weld/archive.h"

namespace tensorweld {
namespace cli {

struct Check {
  std::string verdict, subject, detail;
};

struct Diagnosis {
  std::string version;
  std::vector<Check> checks;
  int64_t faults = 0;
};

}  // namespace cli

namespace weld {
TW_FIELDS(cli::Check, verdict, subject, detail)
TW_FIELDS(cli::Diagnosis, version, checks, faults)
}  // namespace weld

namespace cli {
namespace {

Result diagnose() {
  // In the order of Finding::Verdict.
  constexpr std::array kVerdicts = {"ok", "absent", "fault"};
  Diagnosis diagnosis{library_version()};
  std::string text = formatted("tensorweld {}\n", diagnosis.version);
  for (const auto& [verdict, subject, detail] : examine_machine()) {
    const Check& check = diagnosis.checks.emplace_back(Check{kVerdicts[static_cast<int>(verdict)], subject, detail});
    diagnosis.faults += static_cast<int>(verdict == Finding::Verdict::Fault);
    text += formatted("{:8}{}: ", check.verdict, subject);
    for (const char letter : detail) text += letter == '\n' ? "\n        " : std::string(1, letter);
    text += '\n';
  }
  text += diagnosis.faults == 0 ? "No faults" : formatted("Faults: {}", diagnosis.faults);
  return {text, weld::to_json(diagnosis), diagnosis.faults == 0 ? kSuccess : kFailure};
}

}  // namespace

Command doctor_command(const Host& /*host*/) {
  return {"doctor",
          "Check the driver, the GPUs, each back end and the cache, and name the cure for each fault",
          "",
          {},
          diagnose};
}

}  // namespace cli
}  // namespace tensorweld
