#include "base/cache.h"

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/files.h"
#include "cli/command.h"
#include "weld/archive.h"

namespace tensorweld {
namespace cli {

struct KindUsage {
  std::string kind;
  int64_t entries = 0, bytes = 0;
};

struct CacheUsage {
  std::string folder;
  int64_t limit_bytes = 0, bytes = 0, cleared_bytes = 0;
  std::vector<KindUsage> kinds;
};

}  // namespace cli

namespace weld {
TW_FIELDS(cli::KindUsage, kind, entries, bytes)
TW_FIELDS(cli::CacheUsage, folder, limit_bytes, bytes, cleared_bytes, kinds)
}  // namespace weld

namespace cli {
namespace {

double megabytes(int64_t bytes) { return static_cast<double>(bytes) / 1e6; }

CacheUsage measure(const Cache& cache) {
  CacheUsage usage{to_utf8(cache.folder()), cache.limit_bytes()};
  std::vector<Cache::Entry> entries = cache.entries();
  std::ranges::sort(entries, {}, &Cache::Entry::kind);
  for (const Cache::Entry& entry : entries) {
    if (usage.kinds.empty() || usage.kinds.back().kind != entry.kind) usage.kinds.push_back({entry.kind});
    ++usage.kinds.back().entries;
    usage.kinds.back().bytes += entry.bytes;
    usage.bytes += entry.bytes;
  }
  return usage;
}

Result manage(const std::string& action) {
  if (action != "show" && action != "clear") throw UserError("expected the action show or clear, got '{}'", action);
  const Cache cache;
  if (cache.folder().empty()) throw UserError("there is no cache: {}", cache.problem());
  CacheUsage usage = measure(cache);
  if (action == "clear") {
    cache.clear();
    usage = {.folder = usage.folder, .limit_bytes = usage.limit_bytes, .cleared_bytes = usage.bytes};
    return {formatted("Removed {:.1f} MB from {}", megabytes(usage.cleared_bytes), usage.folder), weld::to_json(usage)};
  }
  std::string text =
      formatted("{}: {:.1f} of {:.0f} MB", usage.folder, megabytes(usage.bytes), megabytes(usage.limit_bytes));
  for (const auto& [kind, entries, bytes] : usage.kinds) {
    text += formatted("\n  {:12}{:7} entries{:10.1f} MB", kind, entries, megabytes(bytes));
  }
  return {text, weld::to_json(usage)};
}

}  // namespace

Command cache_command(const Host& /*host*/) {
  auto action = std::make_shared<std::string>("show");
  return {"cache",
          "Show or clear this user's cache of kernels and engines",
          "  tensorweld cache\n  tensorweld cache clear",
          {{"action", action.get(), "show (the default) or clear"}},
          [action] { return manage(*action); }};
}

}  // namespace cli
}  // namespace tensorweld
