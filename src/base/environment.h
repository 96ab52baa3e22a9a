#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace tensorweld {

/// The value of an environment variable, in UTF-8. An empty one counts as unset.
std::optional<std::string> environment(const std::string& name);
/// The same for one that names a file or folder.
std::optional<std::filesystem::path> environment_path(const std::string& name);
/// Sets a variable that is unset, for a library that is about to be opened.
void set_environment_default(const std::string& name, const std::string& value);

}  // namespace tensorweld
