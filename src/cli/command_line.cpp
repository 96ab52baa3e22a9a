#include "cli/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>

#include "cli/command.h"
#include "engine/engine_file.h"
#include "weld/archive.h"

namespace tensorweld {
namespace cli {
struct Failure {
  std::string error;
};
}  // namespace cli

namespace weld {
TW_FIELDS(cli::Failure, error)
}

namespace cli {
namespace {

std::vector<Command> all_commands(const Host& host) {
  return {
      run_command(host),     build_command(host),   bench_command(host),  verify_command(host),
      inspect_command(host), convert_command(host), doctor_command(host), cache_command(host),
  };
}

void add_option(CLI::App& parser, const Option& option) {
  const auto add = [&]<class T>(T* target) {
    if constexpr (std::is_same_v<T, bool>) {
      return parser.add_flag(option.names, *target, option.help);
    } else {
      return parser.add_option(option.names, *target, option.help);
    }
  };
  CLI::Option* added = std::visit(add, option.target)->required(option.required);
  // A repeatable option takes one value at a time, and leaves positional arguments alone.
  if (option.names.starts_with('-')) added->allow_extra_args(false);
}

/// False where the output is lost, as on a full disk.
bool print_line(std::FILE* stream, const std::string& text) {
  if (text.empty()) return true;
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fputc('\n', stream) != EOF &&
         std::fflush(stream) == 0;
}

int execute(const Command& command, bool as_json) {
  try {
    const Result result = command.run();
    return print_line(stdout, as_json ? result.json : result.text) ? result.status : kFailure;
  } catch (const std::exception& error) {
    print_line(stderr, formatted("tensorweld {}: {}", command.name, error.what()));
    if (as_json) print_line(stdout, weld::to_json(Failure{error.what()}));
    return kFailure;
  }
}

}  // namespace

int run_command_line(std::vector<std::string> arguments, const Host& host) {
  for (const Host::Command& command : host.commands) {
    if (!arguments.empty() && arguments[0] == command.name)
      return command.run({arguments.begin() + 1, arguments.end()});
  }

  CLI::App parser("Compiles trained models to run as fast as an NVIDIA GPU allows.", "tensorweld");
  parser.set_version_flag("--version", formatted("tensorweld {}", library_version()));
  parser.require_subcommand(0, 1);
  parser.footer("Exit status: 0 for success, 1 for an error, 2 for wrong usage, 3 for results that fail a check.");
  bool as_json = false;
  const std::vector<Command> commands = all_commands(host);
  for (const Command& command : commands) {
    CLI::App& subparser = *parser.add_subcommand(command.name, command.summary);
    subparser.footer(command.examples.empty() ? "" : "Examples:\n" + command.examples);
    for (const Option& option : command.options) add_option(subparser, option);
    subparser.add_flag("--json", as_json, "Print the result as JSON");
  }
  for (const Host::Command& command : host.commands) parser.add_subcommand(command.name, command.summary);

  try {
    std::ranges::reverse(arguments);  // As CLI11 takes them.
    parser.parse(arguments);
  } catch (const CLI::ParseError& error) {
    return parser.exit(error) == 0 ? kSuccess : kBadUsage;
  }
  for (const Command& command : commands) {
    if (parser.got_subcommand(command.name)) return execute(command, as_json);
  }
  print_line(stderr, parser.help());
  return kBadUsage;
}

}  // namespace cli
}  // namespace tensorweld
