#include <cmath>
#include <limits>

#include "passes/fixture.h"

namespace tensorweld {
namespace {

constexpr double kLowest = std::numeric_limits<float>::lowest();

class RecognizeAttention : public PassTest {
 protected:
  Value scores(DType dtype = DType::Float32) {
    return b.matmul(input({batch, 2, length, 4}, dtype), input({batch, 2, 4, length}, dtype));
  }
  Value mix(Value scores) { return b.matmul(b.softmax(scores, -1), input({batch, 2, length, 4}, scores->dtype)); }
  /// Some queries see no key, as those of padding do.
  Value visible() {
    return b.map(Function::And, {input({batch, 1, length, 1}, DType::Bool), input({batch, 1, 1, length}, DType::Bool)});
  }
  Value fill(Value x, double value) { return b.where(visible(), x, number(value, x)); }
  Value biased(Value x) { return b.add(x, input({2, length, length}, x->dtype)); }
};

TEST_F(RecognizeAttention, TakesFillsThatHide) {
  Value half = scores(DType::Float16);
  optimize_and_compare({mix(fill(scores(), kLowest)), mix(fill(scores(), -1e9)), mix(fill(biased(scores()), kLowest)),
                        mix(biased(fill(scores(), kLowest))), mix(fill(fill(scores(), kLowest), kLowest / 2)),
                        mix(b.where(visible(), number(-65504, half), biased(half)))});
  EXPECT_EQ(count("attention"), 6);
  EXPECT_EQ(count("softmax") + count("matmul"), 0);
}

TEST_F(RecognizeAttention, MakesABoolMaskOfAFillOfMinusInfinity) {
  Value future = b.map(Function::Less, {b.reshape(b.iota(length), {length, 1}), b.iota(length)});
  optimize_and_compare({mix(b.where(future, number(-INFINITY, scores()), scores()))});
  ASSERT_EQ(count("attention"), 1);
  EXPECT_EQ(find("attention")[0]->inputs.at(3)->dtype, DType::Bool);
}

TEST_F(RecognizeAttention, LeavesNearMisses) {
  Value shared = fill(scores(), kLowest), x = scores();
  optimize_and_compare({mix(fill(scores(), -3)), mix(fill(scores(), 1e9)), mix(biased(fill(scores(), -1e9))),
                        mix(fill(biased(scores()), -1e9)), mix(b.where(visible(), scores(), input(x->shape))),
                        mix(b.mul(fill(x, kLowest), number(1e-38, x))), mix(shared), shared});
  EXPECT_EQ(count("attention"), 0);
}

}  // namespace
}  // namespace tensorweld
