#include "random/graphs/seeds.h"

#include <gtest/gtest.h>

#include "backend/cuda/compile.h"
#include "base/environment.h"
#include "base/format.h"
#include "ir/printer.h"
#include "passes/passes.h"
#include "random/graphs/generator.h"

namespace tensorweld {

void for_each_seed(unsigned count, const std::function<void(const Case&, unsigned)>& test) {
  const std::string range = environment("TENSORWELD_TEST_SEEDS").value_or(formatted("1-{}", count));
  const unsigned last = std::stoul(range.substr(range.find('-') + 1));
  for (unsigned seed = std::stoul(range); seed <= last; ++seed) {
    const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
    const int failures = result.total_part_count();
    // A crash leaves no report, so the seed comes first.
    std::cerr << formatted("seed {}\r", seed);
    const Case tested = Generator(seed).run();
    EXPECT_NO_THROW(test(tested, seed));
    if (result.total_part_count() > failures) {
      ADD_FAILURE() << "seed " << seed << " fails:\n" << to_string(remove_dead_nodes(tested.graph));
    }
  }
}

const Target& target_for(unsigned seed) {
  return seed % 2 == 0 ? cuda::known_target(90) : cuda::known_targets()[seed % cuda::known_targets().size()];
}

}  // namespace tensorweld
