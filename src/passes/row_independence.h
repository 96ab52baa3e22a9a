// Whether calls may be joined along their first axis.
#pragma once

#include <optional>
#include <string>

#include "ir/graph.h"

namespace tensorweld {

/// Nothing, if the first axis of every input and output is one named size, and each row of the outputs follows from
/// that row of the inputs alone, wherever it stands and however many there are. Otherwise the reason.
///
/// It errs on the safe side: an operation that it cannot follow counts as mixing rows.
std::optional<std::string> why_rows_are_not_independent(Graph graph);

}  // namespace tensorweld
