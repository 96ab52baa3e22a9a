#include <algorithm>
#include <numeric>
#include <random>

#include "passes/fixture.h"

namespace tensorweld {
namespace {

using Simplify = PassTest;
using FoldConstants = PassTest;

TEST_F(Simplify, DropsIdentities) {
  Value x = input({batch, 4}, DType::Float16);
  Value y = b.cast(b.cast(x, DType::Float32), DType::Float16);
  y = b.add(number(0, y), b.mul(y, number(1, y)));
  optimize_and_compare({b.reshape(b.reshape(b.swap_axes(b.swap_axes(y, 0, 1), 0, 1), {batch * 4}), x->shape)});
  EXPECT_TRUE(output()->is<op::Input>());
}

TEST_F(Simplify, KeepsCastsThatRound) {
  Value x = input({batch, 4});
  Value negative = b.map(Function::Neg, {input({8}, DType::Int8)});
  optimize_and_compare(
      {b.cast(b.cast(x, DType::Float16), DType::Float32), b.cast(b.cast(negative, DType::UInt32), DType::Int64)});
  EXPECT_EQ(count("cast"), 4);
}

TEST_F(Simplify, TurnsSmallPowersAndOuterProductsIntoMultiplications) {
  Value x = input({batch, 4, 1});
  optimize_and_compare({b.map(Function::Pow, {x, number(2, x)}), b.map(Function::Pow, {x, number(3, x)}),
                        b.matmul(x, input({batch, 1, length}))});
  EXPECT_EQ(count("pow") + count("matmul"), 0);
}

TEST_F(Simplify, WorksOnTheSmallShape) {
  optimize_and_compare({b.map(Function::Exp, {b.broadcast(input({batch, 1, length}), {batch, 9, length})})});
  EXPECT_EQ(find("exp").at(0)->shape, (Shape{batch, 1, length}));
}

TEST_F(Simplify, GathersARepeatedIndexOnce) {
  Value index = b.broadcast(input({length}, DType::Int64), {batch, length});
  optimize_and_compare({b.gather(input({3, 2, 4}), 1, {index}, OutOfRange::Error)});
  EXPECT_EQ(find("gather").at(0)->shape, (Shape{3, length, 4}));
}

TEST_F(Simplify, MakesAGatheredPaddingMaskAView) {
  const auto positions = [&](const Size& size, int axis) {
    Shape shape(4, 1);
    shape[axis] = size;
    return b.reshape(b.add(b.iota(size), b.scalar(0.0, DType::Int64)), shape);
  };
  const auto wrapped = [&](Value i, const Size& size) {
    return b.where(b.map(Function::Less, {i, number(0, i)}), b.add(i, b.size_value(size)), i);
  };
  Value mask = b.cast(input({batch, length}, DType::Int64), DType::Bool);
  Value kept = b.gather(mask, 0, {wrapped(positions(batch, 0), batch), wrapped(positions(length, 3), length)},
                        OutOfRange::Error);
  Value queries = positions(length, 2);
  optimize_and_compare({b.map(Function::And, {b.map(Function::LessEqual, {number(0, queries), queries}), kept})});
  ASSERT_TRUE(output()->is<op::Broadcast>());
  Value small = output()->inputs[0];
  EXPECT_EQ(small->shape, (Shape{batch, 1, 1, length}));
  EXPECT_TRUE(small->is<op::Reshape>() && small->inputs[0]->is<op::Cast>());
}

TEST_F(Simplify, MakesCrossedIndicesATransposeButKeepsADiagonal) {
  Value x = input({2, 4, 5});
  optimize_and_compare({b.gather(x, 1, {b.iota(4), b.reshape(b.iota(3), {3, 1})}, OutOfRange::Error),
                        b.gather(x, 1, {b.iota(4), b.iota(4)}, OutOfRange::Error),
                        b.gather(x, 0, {b.iota(3)}, OutOfRange::Clamp)});
  EXPECT_TRUE(output(0)->is<op::Transpose>());
  EXPECT_TRUE(output(1)->is<op::Gather>());
  EXPECT_TRUE(output(2)->is<op::Gather>());
}

TEST_F(Simplify, SlicesOnePartOfAConcat) {
  Value joined = b.concat({input({length, 2}), input({3, 2})}, 0);
  optimize_and_compare({b.slice(joined, 0, length + 2, 2, -1), b.slice(joined, 0, 0, 2)});
  EXPECT_TRUE(output(0)->inputs[0]->is<op::Input>());
  EXPECT_TRUE(output(1)->inputs[0]->is<op::Concat>());
}

/// A random view of x, or a random operation that a Transpose can pass.
Value random_step(Builder& b, Value x, std::mt19937& random) {
  const auto pick = [&](int64_t choices) { return static_cast<int>(random() % choices); };
  const int axis = pick(x->rank());
  Shape shape = x->shape;
  std::vector<int> order(x->rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  switch (pick(11)) {
    case 0: shape.insert(shape.begin() + axis, 1); return b.reshape(x, shape);
    case 1:
      if (axis == 0) return x;
      shape[axis - 1] *= shape[axis];
      shape.erase(shape.begin() + axis);
      return b.reshape(x, shape);
    case 2:
      if (!shape[axis].is_multiple_of(2)) return x;
      shape[axis] = floor_div(shape[axis], 2);
      shape.insert(shape.begin() + axis + pick(2), 2);
      return b.reshape(x, shape);
    case 3: std::ranges::replace(shape, Size(1), Size(2)); return b.broadcast(x, shape);
    case 4: return b.slice(x, axis, shape[axis] - 1, ceil_div(shape[axis], 2), -2);
    case 5: return b.reduce(Reduction::Max, x, {axis});
    case 6: return b.concat({x, b.map(Function::Neg, {x})}, axis);
    case 7: return b.pad(x, b.scalar(2.0, x->dtype), axis, 1, 0);
    case 8: return b.sub(x, b.slice(x, axis, 0, 1));
    default: return b.transpose(x, order);
  }
}

TEST_F(Simplify, PreservesRandomChainsOfViews) {
  std::mt19937 random(7);
  const Value sources[] = {input({2, 3, 1, 4}), input({batch, 1, length, 6})};
  std::vector<Value> outputs;
  for (int chain = 0; chain < 600; ++chain) {
    Value x = sources[chain % 2];
    for (int step = 0; step < 8; ++step) x = random_step(b, x, random);
    outputs.push_back(x);
  }
  optimize_and_compare(outputs);
}

TEST_F(FoldConstants, EvaluatesTablesButNotPositions) {
  Value positions = b.iota(6);
  Value table = b.map(Function::Sin, {b.cast(positions, DType::Float32)});
  optimize_and_compare({table, b.map(Function::LessEqual, {positions, b.reshape(positions, {6, 1})}),
                        b.sub(table, table), b.map(Function::Sin, {b.cast(b.iota(1 << 17), DType::Float32)})});
  EXPECT_TRUE(output(0)->is<op::Constant>());
  EXPECT_TRUE(output(1)->is(Function::LessEqual));
  EXPECT_EQ(uniform_value(output(2)), 0);
  EXPECT_TRUE(output(3)->is(Function::Sin));
}

}  // namespace
}  // namespace tensorweld
