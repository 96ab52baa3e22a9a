#pragma once

#include <optional>
#include <string>

namespace tensorweld {

/// The value of an environment variable. An empty one counts as unset.
std::optional<std::string> environment(const std::string& name);

}  // namespace tensorweld
