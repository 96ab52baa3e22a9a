// What only C++ callers can reach. The operators' values are tested from Python.
#include "tensorweld/webnn.h"

#include <gmock/gmock.h>

#include <array>

namespace tensorweld::webnn {
namespace {

using enum MLOperandDataType;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class WebNN : public testing::Test {
 protected:
  MLOperand input(const MLShape& shape, MLOperandDataType type = Float32) {
    return b.input("x" + std::to_string(inputs++), {type, shape});
  }

  MLContext context{{.accelerated = false}};
  MLGraphBuilder b{context};
  int inputs = 0;
};

// A rule rejects an argument that it does not know, so each call also checks the names of its method's options.
TEST_F(WebNN, OptionsReachTheirOperators) {
  const MLOperand image = input({1, 2, 6, 6});
  const MLOperand filter = input({2, 2, 3, 3});
  const MLOperand pair = input({2});
  const MLIntegers twos{2, 2};
  EXPECT_THAT(b.conv2d(image, filter, {.padding = MLIntegers{1, 2, 0, 0}, .strides = twos, .bias = pair}).shape(),
              ElementsAre(1, 2, 4, 2));
  EXPECT_THAT(b.convTranspose2d(image, filter, {.strides = twos, .outputSizes = MLIntegers{14, 13}}).shape(),
              ElementsAre(1, 2, 14, 13));
  EXPECT_THAT(b.maxPool2d(image, {.windowDimensions = MLIntegers{3, 3}, .strides = twos, .outputShapeRounding = "ceil"})
                  .shape(),
              ElementsAre(1, 2, 3, 3));
  EXPECT_THAT(b.resample2d(image, {.scales = std::vector{0.5, 2.0}}).shape(), ElementsAre(1, 2, 3, 12));
  EXPECT_THAT(b.reduceL2(image, {.axes = MLIntegers{1, 3}, .keepDimensions = true}).shape(), ElementsAre(1, 1, 6, 1));
  EXPECT_EQ(b.argMax(image, 1, {.outputDataType = Int64}).dataType(), Int64);
  EXPECT_THAT(b.pad(pair, {1}, {2}, {.value = 7}).shape(), ElementsAre(5));
  EXPECT_THAT(b.slice(image, {0, 0, 1, 1}, {1, 1, 5, 4}, {.strides = MLIntegers{1, 1, 2, 2}}).shape(),
              ElementsAre(1, 1, 3, 2));
  EXPECT_THAT(b.transpose(image).shape(), ElementsAre(6, 6, 2, 1));
  EXPECT_THAT(b.concat({image, image}, 1).shape(), ElementsAre(1, 4, 6, 6));
  EXPECT_THAT(b.gather(image, input({5}, Int32), {.axis = 2}).shape(), ElementsAre(1, 2, 5, 6));
  EXPECT_EQ(b.split(image, 3, {.axis = 2}).size(), 3);
  EXPECT_EQ(b.split(image, {1, 5}, {.axis = 2}).size(), 2);
  for (const MLOperand& same :
       {b.batchNormalization(image, pair, pair, {.scale = pair}), b.instanceNormalization(image, {.bias = pair}),
        b.layerNormalization(image, {.scale = pair, .axes = MLIntegers{1}}),
        b.clamp(image, {.minValue = 0, .maxValue = 0.5}), b.cumulativeSum(image, 2, {.exclusive = true}), b.elu(image),
        b.hardSigmoid(image), b.leakyRelu(image), b.linear(image), b.reverse(image), b.triangular(image),
        b.softmax(image, 1), b.cast(image, Int8), b.where(b.isNaN(image), image, image)}) {
    EXPECT_EQ(same.shape(), image.shape());
  }
}

TEST_F(WebNN, RecurrentOptionsReachTheirOperators) {
  const MLOperand steps = input({5, 2, 3});
  const MLOperand state = input({2, 4});
  EXPECT_THAT(b.gru(steps, input({2, 12, 3}), input({2, 12, 4}), 5, 4, {.returnSequence = true, .direction = "both"})[1]
                  .shape(),
              ElementsAre(5, 2, 2, 4));
  EXPECT_EQ(b.lstm(steps, input({1, 16, 3}), input({1, 16, 4}), 5, 4, {.peepholeWeight = input({1, 12})}).size(), 2);
  EXPECT_EQ(b.gruCell(input({2, 3}), input({12, 3}), input({12, 4}), state, 4).shape(), state.shape());
  EXPECT_EQ(b.lstmCell(input({2, 3}), input({16, 3}), input({16, 4}), state, state, 4)[1].shape(), state.shape());
}

TEST_F(WebNN, ScalarConstantsSaturate) {
  const MLOperand scale = b.constant(Float32, 1);
  const MLGraph graph = b.build({{"byte", b.identity(b.constant(Int8, 1e9))},
                                 {"nibble", b.dequantizeLinear(b.constant(Int4, -100), scale, b.constant(Int4, 100))}});
  int8_t byte = 0;
  float nibble = 0;
  const std::array<std::span<std::byte>, 2> outputs{std::as_writable_bytes(std::span(&byte, 1)),
                                                    std::as_writable_bytes(std::span(&nibble, 1))};
  context.compute(graph, {}, outputs);
  EXPECT_EQ(byte, 127);
  EXPECT_EQ(nibble, -8 - 7);
}

TEST_F(WebNN, BuffersMustHaveTheTensorsLength) {
  const MLTensor tensor = context.createTensor({Int4, {3}, true, true});
  const std::array<std::byte, 3> bytes{};
  EXPECT_THAT([&] { context.writeTensor(tensor, bytes); }, ThrowsMessage<TypeError>(HasSubstr("expected 2 bytes")));
  EXPECT_THAT([&] { b.constant({Float32, {1}}, bytes); }, ThrowsMessage<TypeError>(HasSubstr("expected 4 bytes")));
  EXPECT_EQ(context.readTensor(tensor).size(), 2);

  const MLGraph graph = b.build({{"y", b.relu(input({1}))}});
  std::array<std::byte, 4> result{};
  const std::array inputs{MLContext::HostInput{{1}, bytes}};
  const std::array<std::span<std::byte>, 1> outputs{result};
  EXPECT_THAT([&] { context.compute(graph, inputs, outputs); },
              ThrowsMessage<TypeError>(HasSubstr("expected 4 bytes for 'x0'")));
}

}  // namespace
}  // namespace tensorweld::webnn
