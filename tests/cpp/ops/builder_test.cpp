#include "ops/builder.h"

#include <gmock/gmock.h>

#include <limits>

#include "ir/printer.h"
#include "ir/verifier.h"
#include "tensorweld/error.h"

namespace tensorweld {
namespace {

class BuilderTest : public testing::Test {
 protected:
  Value input(Shape shape, DType dtype = DType::Float32) { return graph.add_input("x", dtype, std::move(shape)); }

  const Size batch = Size::symbol("batch", 1, 8);
  const Window window{{3}, {2}, {1}, {1}, {0}};
  Graph graph;
  Builder b{graph};
};

#define EXPECT_REFUSED(call, text) EXPECT_THAT([&] { call; }, testing::ThrowsMessage<Error>(testing::HasSubstr(text)))

TEST_F(BuilderTest, InfersSymbolicShapes) {
  Value x = input({batch, 10, 4});
  EXPECT_EQ(b.add(input({batch, 1, 1}), input({4}))->shape, (Shape{batch, 1, 4}));
  EXPECT_EQ(b.matmul(x, input({2, 1, 4, 5}))->shape, (Shape{2, batch, 10, 5}));
  EXPECT_EQ(b.convolution(x, input({6, 3, 2}), window, 2)->shape, (Shape{batch, 5, 6}));
  EXPECT_EQ(b.unfold(x, b.scalar(0.0, x->dtype), window)->shape, (Shape{batch, 5, 3, 4}));
  EXPECT_EQ(b.pad(x, b.scalar(0.0, x->dtype), 0, 1, 2, 2)->shape, (Shape{batch * 2 + 2, 10, 4}));
  EXPECT_EQ(b.gather(x, 1, {input({7, 1}, DType::Int32), b.iota(3)}, OutOfRange::Error)->shape, (Shape{batch, 7, 3}));
  EXPECT_EQ(b.slice(x, 0, 0, batch), x);
  EXPECT_NO_THROW(verify(graph));
}

TEST_F(BuilderTest, SaysWhatIsWrong) {
  Value x = input({batch, 10, 4});
  EXPECT_REFUSED(b.add(x, input({3})), "add: expected shapes that broadcast together, got [batch, 10, 4] and [3]");
  EXPECT_REFUSED(b.add(x, input({4}, DType::Float16)), "float32 and float16");
  EXPECT_REFUSED(b.map(Function::Exp, {b.iota(2)}), "exp: expected floating-point operands, got int64");
  EXPECT_REFUSED(b.where(x, x, x), "bool condition");
  EXPECT_REFUSED(b.reshape(x, {batch, 41}), "reshape");
  EXPECT_REFUSED(b.transpose(x, {0, 1, 1}), "each axis");
  EXPECT_REFUSED(b.broadcast(x, {10, 4}), "stretches");
  EXPECT_REFUSED(b.slice(x, 1, 4, 4, 2), "inside axis 1");
  EXPECT_REFUSED(b.concat({x, input({batch, 9, 3})}, 1), "differ only in axis 1");
  EXPECT_REFUSED(b.gather(x, 0, {x}, OutOfRange::Error), "integer indices");
  EXPECT_REFUSED(b.reduce(Reduction::Sum, x, {3}), "axis 3 is out of range");
  EXPECT_REFUSED(b.matmul(x, x), "[..., M, K] and [..., K, N]");
  EXPECT_REFUSED(b.convolution(x, input({6, 3, 3}), window, 1), "expected 3 input channels");
  EXPECT_REFUSED(b.window_reduce(Reduction::Max, input({1, 1, 4}), window), "spans 3");
  EXPECT_REFUSED(b.normalize(x, input({5}), nullptr, 0, true), "scale of shape [4]");
  Value keys = input({1, 2, 4, 8});
  EXPECT_REFUSED(b.attention(input({1, 3, 4, 8}), keys, keys, nullptr, 1, false), "multiple of the 2 key heads");
}

TEST_F(BuilderTest, KnowsIdentities) {
  EXPECT_EQ(uniform_value(b.identity(Reduction::Max, DType::Int8)), -128);
  EXPECT_EQ(uniform_value(b.identity(Reduction::Min, DType::Bool)), 1);
  EXPECT_EQ(uniform_value(b.identity(Reduction::Min, DType::BFloat16)), std::numeric_limits<double>::infinity());
}

TEST_F(BuilderTest, TheVerifierShowsAMalformedNode) {
  Value x = input({2, 3});
  EXPECT_EQ(to_string(*b.swap_axes(x, 0, 1)), "%1 = transpose(%0) [1, 0] : float32 [3, 2]");
  b.emit(op::Transpose{{1, 0}}, {x}, x->dtype, x->shape);
  EXPECT_REFUSED(verify(graph), "malformed node %2 = transpose");
}

}  // namespace
}  // namespace tensorweld
