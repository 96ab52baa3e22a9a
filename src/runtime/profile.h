#pragma once

#include <vector>

#include "runtime/loaded_program.h"

namespace tensorweld::cuda {

/// The microseconds that each step of the call plan adds to a call. It waits, and leaves the inputs as they were.
///
/// Steps overlap, and an event between two would stop that. So it times the graphs of ever longer beginnings of the
/// plan, and takes differences.
std::vector<double> time_steps(const LoadedProgram& program, const Call& call);

}  // namespace tensorweld::cuda
