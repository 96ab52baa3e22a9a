#include "weld/container.h"

#include <xxhash.h>

#include <array>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/files.h"
#include "base/parallel.h"
#include "formats/file_kind.h"

namespace tensorweld::weld {
namespace {

static_assert(std::endian::native == std::endian::little);

// As in PNG, a transfer that treats the file as text changes these bytes.
constexpr std::array<char, 8> kMagic = {'\x89', 'W', 'E', 'L', 'D', '\r', '\n', '\x1a'};
constexpr size_t kAlignment = 64;

struct Header {
  std::array<char, 8> magic;
  uint32_t version, section_count;
  uint64_t file_size, table_checksum;
};
struct Entry {
  uint64_t offset, size, checksum;
};
static_assert(sizeof(Header) == 32 && sizeof(Entry) == 24);

uint64_t checksum(std::span<const std::byte> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

Header header_of(const SharedBytes& contents) {
  if (!has_magic(contents.view())) {
    if (const auto kind = recognize_file(contents.view())) throw UserError("it is {}", *kind);
    throw UserError("it is not an engine file; `tensorweld build` makes one of a model");
  }
  Header header{};
  if (contents.size() < sizeof(header)) throw UserError("it is truncated within its header");
  std::memcpy(&header, contents.data(), sizeof(header));
  if (header.magic != kMagic) throw UserError("it is damaged by a change of line endings; transfer it as binary");
  return header;
}

/// The pieces that, one after the other, are the file.
class Pieces {
 public:
  explicit Pieces(const Sections& sections) : table_(sections.size()) {
    static constexpr std::array<std::byte, kAlignment> kPadding{};
    views = {std::as_bytes(std::span(&header_, 1)), std::as_bytes(std::span(table_))};
    uint64_t end = sizeof(Header) + views[1].size();
    for (size_t i = 0; i < sections.size(); ++i) {
      const size_t padding = (kAlignment - end % kAlignment) % kAlignment;
      views.insert(views.end(), {std::span(kPadding).first(padding), sections[i].view()});
      table_[i] = {end + padding, sections[i].size(), 0};
      end += padding + sections[i].size();
    }
    parallel_for(std::ssize(sections), [&](int64_t i) { table_[i].checksum = checksum(sections[i].view()); });
    header_ = {kMagic, kFormatVersion, static_cast<uint32_t>(sections.size()), end, checksum(views[1])};
  }

  std::vector<std::span<const std::byte>> views;

 private:
  Header header_{};
  std::vector<Entry> table_;
};

}  // namespace

bool has_magic(std::span<const std::byte> contents) {
  constexpr size_t kLetters = 5;
  return contents.size() >= kLetters && std::memcmp(contents.data(), kMagic.data(), kLetters) == 0;
}

uint64_t digest(const SharedBytes& contents) { return header_of(contents).table_checksum; }

Sections unpack(const SharedBytes& contents) {
  const Header header = header_of(contents);
  if (header.version > kFormatVersion) {
    throw UserError("it has format version {}, and this release reads up to {}; upgrade tensorweld", header.version,
                    kFormatVersion);
  }
  if (contents.size() < header.file_size) {
    throw UserError("it is truncated: it has {} of its {} bytes", contents.size(), header.file_size);
  }
  uint64_t end = sizeof(Header) + uint64_t{header.section_count} * sizeof(Entry);
  if (header.version == 0 || contents.size() != header.file_size || header.section_count == 0 ||
      end > contents.size() ||
      checksum(contents.view().subspan(sizeof(Header), end - sizeof(Header))) != header.table_checksum) {
    throw UserError("it is damaged: its header does not match its contents");
  }
  std::vector<Entry> table(header.section_count);
  std::memcpy(table.data(), contents.data() + sizeof(Header), table.size() * sizeof(Entry));

  Sections sections;
  for (const Entry& entry : table) {
    if (entry.offset < end || entry.offset % kAlignment != 0 || entry.offset > contents.size() ||
        entry.size > contents.size() - entry.offset) {
      throw UserError("it is damaged: section {} is out of place", sections.size());
    }
    sections.push_back(contents.part(entry.offset, entry.size));
    end = entry.offset + entry.size;
  }
  parallel_for(std::ssize(table), [&](int64_t i) {
    if (checksum(sections[i].view()) == table[i].checksum) return;
    throw UserError("it is damaged: bytes {} to {} do not match their checksum", table[i].offset,
                    table[i].offset + table[i].size);
  });
  return sections;
}

SharedBytes pack(const Sections& sections) {
  const Pieces pieces(sections);
  std::vector<std::byte> contents;
  for (const auto view : pieces.views) contents.insert(contents.end(), view.begin(), view.end());
  return SharedBytes(std::move(contents));
}

void write(const std::filesystem::path& path, const Sections& sections) {
  write_pieces_atomically(path, Pieces(sections).views);
}

}  // namespace tensorweld::weld
