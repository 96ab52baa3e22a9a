#include "base/terminal.h"
#include "cli/command_line.h"

int main(int count, char** arguments) {
  return tensorweld::cli::run_command_line(tensorweld::utf8_arguments(count, arguments));
}
