#pragma once

#include <cstdio>
#include <string>
#include <vector>

namespace tensorweld {

bool is_terminal(std::FILE* stream);

/// The arguments of `main` after the program's name, in UTF-8 on every system.
std::vector<std::string> utf8_arguments(int count, char** arguments);

}  // namespace tensorweld
