#pragma once

#include <optional>
#include <string>

namespace tensorweld {

/// The value of an environment variable. An empty one counts as unset.
std::optional<std::string> environment(const std::string& name);
/// Sets a variable that is unset, for a library that is about to be opened.
void set_environment_default(const std::string& name, const std::string& value);

}  // namespace tensorweld
