// As much of the zip format as .npz files use.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"

namespace tensorweld {

struct ZipEntry {
  std::string name;
  SharedBytes bytes;
};

bool is_zip(const SharedBytes& contents);
/// Takes stored and deflated entries, and checks their checksums.
std::vector<ZipEntry> read_zip(const SharedBytes& contents);
/// Without compression, and up to 4 GB.
SharedBytes to_zip(const std::vector<ZipEntry>& entries);

}  // namespace tensorweld
