#include "base/environment.h"

#include <cstdlib>

namespace tensorweld {

std::optional<std::string> environment(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

void set_environment_default(const std::string& name, const std::string& value) {
  if (environment(name)) return;
#ifdef _WIN32
  _putenv_s(name.c_str(), value.c_str());
#else
  setenv(name.c_str(), value.c_str(), 1);
#endif
}

}  // namespace tensorweld
