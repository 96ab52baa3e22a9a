// A command is plain data, so that only command_line.cpp compiles the parser. To add one, write a function like those
// below in a file of its own, and list it in command_line.cpp.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "cli/command_line.h"

namespace tensorweld::cli {

enum Status : uint8_t { kSuccess = 0, kFailure = 1, kBadUsage = 2, kWrongResults = 3 };

struct Option {
  std::string names;  ///< "-o,--output", or one name without a dash for a positional argument.
  /// A bool is a flag. The value that it has beforehand is the default.
  std::variant<bool*, int*, double*, std::string*, std::vector<std::string>*> target;
  std::string help;
  bool required = false;
};

/// Standard output gets one of the two forms. `weld::to_json` makes JSON of a struct that has a TW_FIELDS line.
struct Result {
  std::string text, json;
  Status status = kSuccess;
};

struct Command {
  std::string name, summary, examples;
  std::vector<Option> options;  ///< `--json` is added. `run` keeps their targets alive.
  std::function<Result()> run;  ///< What it throws is printed as the error.
};

Command run_command(const Host& host);
Command build_command(const Host& host);
Command bench_command(const Host& host);
Command verify_command(const Host& host);
Command inspect_command(const Host& host);
Command convert_command(const Host& host);
Command doctor_command(const Host& host);
Command cache_command(const Host& host);

}  // namespace tensorweld::cli
