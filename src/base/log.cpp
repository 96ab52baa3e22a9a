#include "base/log.h"

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/environment.h"
#include "base/format.h"

namespace tensorweld {
namespace {

// In the order of Level.
constexpr std::array<std::string_view, 4> kLevelNames = {"debug", "info", "warning", "off"};

void write_line(Level level, std::string_view message) {
  // One write, so that the lines of several threads do not mix.
  std::fputs(formatted("tensorweld {}: {}\n", kLevelNames[static_cast<size_t>(level)], message).c_str(), stderr);
}

Level level_from_environment() {
  const std::string name = environment("TENSORWELD_LOG").value_or("warning");
  const auto position = static_cast<size_t>(std::ranges::find(kLevelNames, name) - kLevelNames.begin());
  if (position < kLevelNames.size()) return static_cast<Level>(position);
  write_line(Level::Warning, formatted("TENSORWELD_LOG: expected debug, info, warning or off, got '{}'", name));
  return Level::Warning;
}

}  // namespace

bool log_enabled(Level level) {
  static const Level lowest = level_from_environment();
  return level >= lowest;
}

void log_line(Level level, fmt::string_view format, fmt::format_args args) {
  if (log_enabled(level)) write_line(level, fmt::vformat(format, args));
}

}  // namespace tensorweld
