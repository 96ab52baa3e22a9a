#include "passes/fixture.h"

namespace tensorweld {
namespace {

class PropagateLayouts : public PassTest {
 protected:
  Value image(const Size& images, DType dtype = DType::Float32) {
    return b.transpose(input({images, 4, 5, 3}, dtype), {0, 3, 1, 2});
  }
  Value squeeze_and_excite(Value x) {
    Value pooled = b.reshape(b.reduce(Reduction::Sum, x, {2, 3}), {x->dim(0), x->dim(1)});
    Value gate = convolution(b.reshape(pooled, {x->dim(0), x->dim(1), 1, 1}), x->dim(1).value());
    return b.mul(b.map(Function::Tanh, {b.mul(gate, number(0.01, gate))}), x);
  }
};

TEST_F(PropagateLayouts, KeepsAResidualNetworkChannelsLast) {
  std::vector<Value> outputs;
  for (const Size& images : {batch, Size(1)}) {
    Value x = relu(batch_norm(convolution(image(images), 6)));
    x = relu(b.add(x, batch_norm(convolution(squeeze_and_excite(x), 6))));
    x = b.pad(b.concat({b.slice(x, 1, 0, 2), x}, 1), number(0, x), 2, 1, 0);
    outputs.push_back(b.reshape(b.reduce(Reduction::Max, convolution(x, 4), {2, 3}), {images, 4}));
  }
  optimize_and_compare(outputs);
  EXPECT_EQ(count("transpose"), 0);
  EXPECT_EQ(count("reshape"), outputs.size());
}

TEST_F(PropagateLayouts, PassesPatchFlatteningAndUpsampling) {
  Value x = convolution(image(batch), 6);
  x = b.reshape(b.broadcast(b.reshape(x, {batch, 6, 4, 1, 5, 1}), {batch, 6, 4, 2, 5, 2}), {batch, 6, 8, 10});
  x = b.gather(x, 2, {input({8}, DType::Int64)}, OutOfRange::Error);
  optimize_and_compare({b.swap_axes(b.reshape(relu(convolution(x, 2)), {batch, 2, 80}), 1, 2)});
  EXPECT_EQ(count("transpose"), 0);
}

TEST_F(PropagateLayouts, RevealsANormalisationOverChannels) {
  Value x = convolution(image(batch), 6);
  const auto mean = [&](Value y) { return b.div(b.reduce(Reduction::Sum, y, {1}), number(6, y)); };
  Value distance = b.sub(x, mean(x));
  Value root = b.map(Function::Sqrt, {b.add(mean(b.mul(distance, distance)), number(1e-6, x))});
  optimize_and_compare({convolution(b.mul(weight({6, 1, 1}), b.div(distance, root)), 2)});
  EXPECT_TRUE(find("convolution").at(1)->inputs[0]->is<op::Normalize>());
}

TEST_F(PropagateLayouts, DoesNotAddTransposes) {
  optimize_and_compare({b.add(b.swap_axes(input({3, 4}), 0, 1), input({4, 3}))});
  EXPECT_EQ(count("transpose"), 1);
}

using HoistSlices = PassTest;

TEST_F(HoistSlices, ComputesOnlyTheRowThatIsUsed) {
  Value x = input({batch, 9, 8});
  x = b.add(x, linear(relu(b.normalize(x, weight({8}), nullptr, 1e-5, true)), 8));
  optimize_and_compare({b.slice(b.normalize(x, nullptr, nullptr, 1e-5, true), 1, 0, 1)});
  EXPECT_EQ(find("slice").at(0)->inputs[0]->id, 0);
  EXPECT_EQ(find("matmul").at(0)->shape, (Shape{batch, 1, 8}));
}

TEST_F(HoistSlices, LeavesNormalisedAxesAndSharedValues) {
  Value normalized = b.normalize(input({4, 8}), nullptr, nullptr, 1e-5, true);
  Value shared = relu(input({4, 8}));
  optimize_and_compare({b.slice(normalized, 1, 0, 1), b.slice(shared, 0, 0, 1), b.slice(shared, 0, 1, 1)});
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(output(i)->is<op::Slice>());
}

}  // namespace
}  // namespace tensorweld
