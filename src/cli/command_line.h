// The command line. The native executable calls it, and so does Python's entry point.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace tensorweld {
struct EngineSource;
}

namespace tensorweld::cli {

/// What Python adds.
struct Host {
  /// A command that parses its own arguments, and gives its exit status.
  struct Command {
    std::string name, summary;
    std::function<int(const std::vector<std::string>&)> run;
  };

  std::vector<Command> commands;
  /// Reads a .pt2 file.
  std::function<EngineSource(const std::filesystem::path&)> read_exported_program;
};

/// `arguments` are UTF-8, without the program's name. Gives the exit status.
int run_command_line(std::vector<std::string> arguments, const Host& host = {});

}  // namespace tensorweld::cli
