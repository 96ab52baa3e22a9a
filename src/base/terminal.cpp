#include "base/terminal.h"

#ifdef _WIN32
#include <io.h>
#include <windows.h>
// After windows.h.
#include <shellapi.h>

#include "base/files.h"
#else
#include <unistd.h>
#endif

namespace tensorweld {

#ifdef _WIN32

bool is_terminal(std::FILE* stream) { return _isatty(_fileno(stream)) != 0; }

// Those of `main` are in a code page that lacks most scripts.
std::vector<std::string> utf8_arguments(int count, char** /*arguments*/) {
  wchar_t** wide = CommandLineToArgvW(GetCommandLineW(), &count);
  std::vector<std::string> arguments;
  for (int i = 1; i < count; ++i) arguments.push_back(to_utf8(wide[i]));
  LocalFree(wide);
  return arguments;
}

#else

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

std::vector<std::string> utf8_arguments(int count, char** arguments) { return {arguments + 1, arguments + count}; }

#endif

}  // namespace tensorweld
