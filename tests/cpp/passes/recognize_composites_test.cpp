#include "ops/composites.h"
#include "passes/fixture.h"

namespace tensorweld {
namespace {

class RecognizeComposites : public PassTest {
 protected:
  Value mean(Value x, double count, int axis = -1) {
    return b.div(b.reduce(Reduction::Sum, x, {axis}), number(count, x));
  }
  Value inverse_root(Value x) { return b.map(Function::Rsqrt, {b.add(x, number(1e-5, x))}); }
  Value square(Value x) { return b.map(Function::Pow, {x, number(2, x)}); }
  Value spelled_out(Value composite) { return expand_composite(b, *composite, composite->inputs); }
};

TEST_F(RecognizeComposites, FindsRmsNormWithItsCastsAndScale) {
  Value wide = b.cast(input({batch, length, 12}, DType::Float16), DType::Float32);
  Value narrow = b.cast(b.mul(wide, inverse_root(mean(square(wide), 12))), DType::Float16);
  optimize_and_compare({b.mul(weight({12}, DType::Float16), narrow)});
  ASSERT_TRUE(output()->is<op::Normalize>());
  EXPECT_FALSE(output()->as<op::Normalize>()->centred);
  EXPECT_TRUE(output()->inputs[0]->is<op::Input>());
}

TEST_F(RecognizeComposites, FindsLayerNormThatDividesByARoot) {
  Value x = input({batch, 8});
  Value distance = b.sub(x, mean(x, 8));
  Value root = b.map(Function::Sqrt, {b.add(mean(square(distance), 8), number(1e-5, x))});
  optimize_and_compare({b.add(b.mul(b.div(distance, root), weight({8})), weight({8}))});
  ASSERT_TRUE(output()->is<op::Normalize>());
  EXPECT_TRUE(output()->as<op::Normalize>()->centred);
  EXPECT_TRUE(output()->inputs[0]->is<op::Input>());
}

TEST_F(RecognizeComposites, UndoesExpansions) {
  Value x = input({batch, 3, 12}, DType::Float16);
  optimize_and_compare(
      {spelled_out(b.softmax(x, 1)), spelled_out(b.normalize(x, weight({12}), weight({12}), 1e-5, true))});
  EXPECT_TRUE(output(0)->is<op::Softmax>() && output(0)->inputs[0]->is<op::Input>());
  EXPECT_TRUE(output(1)->is<op::Normalize>() && output(1)->inputs[0]->is<op::Input>());
}

TEST_F(RecognizeComposites, LeavesNearMisses) {
  Value x = input({6, 6});
  Value y = input({6, 6});
  Value weights = b.map(Function::Exp, {b.sub(x, b.reduce(Reduction::Max, x, {0}))});
  optimize_and_compare({b.mul(x, inverse_root(mean(square(x), 5))), b.mul(x, inverse_root(mean(square(x), 6, 0))),
                        b.mul(y, inverse_root(mean(square(x), 6))), b.div(x, inverse_root(mean(square(x), 6))),
                        b.div(weights, b.reduce(Reduction::Sum, weights, {1}))});
  EXPECT_EQ(count("normalize") + count("softmax"), 0);
}

TEST_F(RecognizeComposites, DoesNotTakeAScaleAfterTheBiasOrAlongRows) {
  const auto bare = [&] { return b.normalize(input({6, 6}), nullptr, nullptr, 1e-5, true); };
  optimize_and_compare({b.mul(b.add(bare(), weight({6})), weight({6})), b.mul(bare(), weight({6, 1}))});
  EXPECT_EQ(count("mul"), 2);
}

}  // namespace
}  // namespace tensorweld
