// Examines the machine: what is there, whether it works, and what would cure it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tensorweld {

struct Finding {
  enum class Verdict : uint8_t {
    Good,
    Absent,  ///< Something optional is missing.
    Fault,
  };

  Verdict verdict;
  std::string subject;
  std::string detail;  ///< What was found and where; or the cause, the cure and the places that were searched.
};

/// The driver, each GPU, a real run on each back end and device, the cache, and Python packages that clash.
std::vector<Finding> examine_machine();

}  // namespace tensorweld
