// A Sort takes a network if what it gives fits in a block's registers, and else a radix sort. Where that depends on the
// sizes of a call, the plan has both, and the one that does not apply gets no blocks. Many results of a
// much longer line come from a shortlist, and the network then runs only for values that overfill that.
#include <bit>

#include "backend/cuda/candidates.h"
#include "backend/cuda/lines.h"

namespace tensorweld::cuda {
namespace {

constexpr int kDigits = 256;
/// Below this many results, the network merges its runs quickly enough.
constexpr int kLeastShortlist = 512;

class SortWriter {
 public:
  SortWriter(PlanBuilder& plan, const Group& group)
      : plan_(plan),
        group_(group),
        x_(group.anchor->inputs[0]),
        options_(*group.anchor->as<op::Sort>()),
        lines_(Lines::along(x_->shape, options_.axis)),
        count_(group.anchor->dim(options_.axis)),
        dtype_(is_float(x_->dtype) && byte_size(x_->dtype) == 1 ? DType::Float16 : x_->dtype) {}

  void write() {
    if (lines_.length.min() > INT32_MAX) {
      throw UserError("layer '{}': expected at most {} elements to sort, got {}", group_.anchor->layer, INT32_MAX,
                      lines_.length);
    }
    const int longest = kLineThreads * most_items();
    // Short runs give a thread too few loads to have in flight.
    const int64_t shortest = std::clamp<int64_t>(lines_.length.max(), 1, 8);
    const int usual = power_of_two_within(count_.typical(), shortest, longest);
    if (count_.max() <= longest && usual >= kLeastShortlist && lines_.length.typical() >= 16 * count_.typical())
      add_shortlist();
    int covered = 0;
    for (const int run : {usual, power_of_two_within(count_.max(), usual, longest)}) {
      const Size applies = is_within(count_, covered, run);
      if (run > covered && applies != 0) add_network(run, applies);
      covered = run;
    }
    if (count_.max() > covered) add_radix_sort(is_less(covered, count_));
  }

 private:
  int entry_bytes() const {
    if (byte_size(dtype_) == 8) return 16;
    return lines_.length.max() <= int64_t{1} << (32 - 8 * byte_size(dtype_)) && byte_size(dtype_) < 4 ? 4 : 8;
  }
  int most_items() const { return entry_bytes() == 16 ? 8 : 16; }
  int64_t enough_threads() const { return int64_t{512} * plan_.target().multiprocessors; }

  Problem start(KernelWriter& kernel, bool reads_tensor, bool writes_result, int width = 1) const {
    kernel.describe(group_);
    Problem problem;
    lines_.describe(kernel, problem);
    if (reads_tensor) {
      problem.constant("kDescending", options_.descending);
      problem.add(line_reader(kernel, x_, options_.axis, dtype_, width));
    }
    if (writes_result) {
      kernel.add_size(problem, "count", count_);
      add_pointer(kernel, problem, "output", plan_.storage(group_.anchor).buffer, DType::Int64);
    }
    return problem;
  }

  std::string entry_type() const {
    if (entry_bytes() == 16) return "WideEntry";
    return entry_bytes() == 8 ? "PackedEntry<uint64_t, 32>"
                              : formatted("PackedEntry<uint32_t, {}>", 32 - 8 * byte_size(dtype_));
  }

  void add_network(int run, const Size& applies) {
    const int64_t rows = std::max<int64_t>(lines_.rows.typical(), 1);
    const bool is_one_run = lines_.length.max() <= run || count_ == lines_.length;
    int64_t runs = is_one_run ? 1 : std::max<int64_t>(divide_up(lines_.length.typical(), run), 1);
    std::optional<Buffer> earlier;
    do {
      // Entries in one thread are the cheapest to compare, but only threads that exist hide latency.
      const int wanted_items = power_of_two_within(rows * runs * run / enough_threads(), 4, most_items());
      const int items = std::min(run, std::max(wanted_items, run / kLineThreads));
      const int lanes = run / items;
      const int64_t wanted_teams = std::max(enough_threads() / (rows * lanes), divide_up(8, lanes));
      const int64_t sharing = std::min(wanted_teams, divide_up(runs, earlier ? 4 : 1));
      const int teams = power_of_two_within(sharing, 1, kLineThreads / lanes);
      // A further launch costs as much as a few turns.
      const int64_t parts = runs > 4 * teams ? divide_up(sharing, teams) : 1;
      const bool filters = !earlier && runs >= 6 * parts * teams;

      KernelWriter kernel(plan_);
      kernel.include("sort_network");
      Problem problem = start(kernel, !earlier, parts == 1);
      problem.add(formatted("using Entry = {};", entry_type()));
      problem.constant("kItems", items);
      problem.constant("kLanes", lanes);
      problem.constant("kTeams", teams);
      problem.constant("kParts", parts);
      problem.getter("bool", "is_needed",
                     tallies_ ? formatted("*{} != 0", kernel.pointer(*tallies_, DType::UInt32)) : "true");
      problem.constant("kIsOneRun", is_one_run);
      problem.constant("kFilters", filters);
      problem.constant("kReadsRuns", earlier ? runs : 0);
      if (earlier) add_pointer(kernel, problem, "runs_in", *earlier, DType::UInt8);
      if (parts > 1) {
        earlier = plan_.temporary(applies * lines_.rows * parts * run * entry_bytes());
        add_pointer(kernel, problem, "runs_out", *earlier, DType::UInt8);
      }
      const int entries = kLineThreads * items;
      const int shared_bytes =
          std::max(filters || lanes * teams > kWarp ? (entries + kLineThreads / kWarp) * entry_bytes() : 0,
                   (entries + entries / kWarp) * 4);
      const Size blocks = ceil_div(lines_.rows, kLineThreads / (lanes * teams)) * parts;
      kernel.finish("sort", kernel.run("NetworkSorter", problem),
                    {.blocks = blocks, .threads = kLineThreads, .shared_bytes = shared_bytes, .serves = applies},
                    formatted("runs of {}", run));
      runs = parts;
    } while (runs > 1);
  }

  void add_shortlist() {
    constexpr int kBinBits = 12;
    constexpr int kItems = 16;
    constexpr int kRanked = 16;
    // Beside the results, there is room for the rest of the last bin.
    const int64_t capacity = count_.max() * 3 / 2 + 1024;
    const int width = lines_.stride == 1 ? vector_width(lines_.length, std::min(8, 16 / byte_size(dtype_))) : 1;
    const Size words = 4 + lines_.rows * ((1 << kBinBits) + 4);
    tallies_ = cleared_words(plan_, group_, floor_div(words, 2));
    const Buffer list = plan_.temporary(lines_.rows * capacity * entry_bytes());

    // Each block goes through a whole histogram, so it should have many elements.
    const int turns = power_of_two_within(x_->elements().typical() / (2 * kItems * enough_threads()), 1, 16);
    const Size tiles = lines_.rows * ceil_div(lines_.length, turns * kItems * kLineThreads);
    using Stage = std::pair<std::string_view, Size>;
    for (const auto& [stage, blocks] :
         {Stage{"tally", tiles}, {"list", tiles}, {"rank", lines_.rows * divide_up(capacity, kRanked)}}) {
      KernelWriter kernel(plan_);
      kernel.include("sort_shortlist");
      kernel.reach(words + lines_.rows * capacity);
      Problem problem = start(kernel, true, true, width);
      problem.constant("kWidth", width);
      problem.add(formatted("using Entry = {};", entry_type()));
      problem.constant("kBinBits", kBinBits);
      problem.constant("kItems", kItems);
      problem.constant("kTurns", turns);
      problem.constant("kRanked", kRanked);
      problem.constant("kCapacity", capacity);
      add_pointer(kernel, problem, "tallies", *tallies_, DType::UInt32);
      add_pointer(kernel, problem, "list", list, DType::UInt8);
      kernel.finish(
          "shortlist",
          formatted("  const {} p{{arguments}};\n  Shortlist(p).{}();\n", kernel.add_problem(problem), stage),
          {.blocks = blocks, .threads = kLineThreads, .shared_bytes = 4 << kBinBits, .serves = min(count_, 1)}, stage);
    }
  }

  void add_radix_sort(const Size& applies) {
    const int passes = byte_size(dtype_);
    const DType key = passes == 8   ? DType::UInt64
                      : passes == 4 ? DType::UInt32
                      : passes == 2 ? DType::UInt16
                                    : DType::UInt8;
    const int items = power_of_two_within(x_->elements().typical() / enough_threads(), 4, most_items());
    const Size tiles = ceil_div(lines_.length, kDigits * items);
    const Size blocks = lines_.rows * tiles;
    const Size entries = applies * x_->elements();
    struct Entries {
      Buffer keys, positions;
    } from, to;
    for (int pass = 0; pass < passes; ++pass, from = to) {
      const bool is_last = pass + 1 == passes;
      const Buffer counts = plan_.temporary(applies * blocks * kDigits * 4);
      const auto start_pass = [&](KernelWriter& kernel, bool writes_result) {
        kernel.include("sort_radix");
        kernel.reach(lines_.rows * kDigits * tiles);
        Problem problem = start(kernel, pass == 0, writes_result);
        problem.add(formatted("using Key = {};", device_type(key)));
        // An argument, so that passes share their kernels.
        problem.getter("int", "shift", kernel.size_argument(8 * pass));
        problem.constant("kItems", items);
        problem.constant("kIsFirst", pass == 0);
        problem.constant("kIsLast", writes_result);
        add_pointer(kernel, problem, "counts", counts, DType::UInt32);
        if (pass > 0) add_pointer(kernel, problem, "keys_in", from.keys, key);
        return problem;
      };

      KernelWriter counter(plan_);
      counter.finish("tally",
                     formatted("  count_digits({}{{arguments}});\n", counter.add_problem(start_pass(counter, false))),
                     {.blocks = blocks, .threads = kDigits, .shared_bytes = kDigits * 4, .serves = applies});
      add_running_counts(plan_, group_, {lines_.rows * kDigits, tiles}, counts, applies);

      KernelWriter mover(plan_);
      Problem problem = start_pass(mover, is_last);
      if (pass > 0) add_pointer(mover, problem, "positions_in", from.positions, DType::UInt32);
      if (!is_last) {
        to = {plan_.temporary(entries * passes), plan_.temporary(entries * 4)};
        add_pointer(mover, problem, "keys_out", to.keys, key);
        add_pointer(mover, problem, "positions_out", to.positions, DType::UInt32);
      }
      constexpr int kWarps = kDigits / kWarp;
      const int shared_bytes = kWarps * 8 + (kWarps + 1) * kDigits * 4 + kDigits * items * (4 + passes);
      mover.finish(
          "sort", formatted("  move_by_digit({}{{arguments}});\n", mover.add_problem(problem)),
          {.blocks = blocks, .threads = kDigits, .shared_bytes = shared_bytes, .resident_blocks = 2, .serves = applies},
          formatted("byte {}", pass));
    }
  }

  PlanBuilder& plan_;
  const Group& group_;
  Value x_;
  op::Sort options_;
  Lines lines_;
  Size count_;
  DType dtype_;                    ///< In which values are compared.
  std::optional<Buffer> tallies_;  ///< Of the shortlist, if there is one.
};

}  // namespace

void add_sort(PlanBuilder& plan, const Group& group) { SortWriter(plan, group).write(); }

}  // namespace tensorweld::cuda
