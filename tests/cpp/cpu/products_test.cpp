#include "cpu/fixture.h"

namespace tensorweld::cpu {
namespace {

Values rounded(const Values& values, DType dtype) {
  return values_of(Tensor::borrow(DType::Float64, {std::ssize(values)}, values.data()).cast(dtype));
}

class ProductTest : public CpuTest, public testing::WithParamInterface<DType> {
 protected:
  void check_matmul(int64_t batch, int64_t m, int64_t k, int64_t n, bool shared, bool transposed) {
    const Values left = random_integers(batch * m * k);
    const Values right = random_integers((shared ? 1 : batch) * k * n);
    Values expected(batch * m * n);
    for (int64_t at = 0; at < std::ssize(expected); ++at) {
      const int64_t first = shared ? 0 : at / (m * n) * k * n;
      for (int64_t i = 0; i < k; ++i) {
        expected[at] += left[at / n * k + i] * right[first + (transposed ? at % n * k + i : i * n + at % n)];
      }
    }
    Dims shape = transposed ? Dims{n, k} : Dims{k, n};
    if (!shared) shape.insert(shape.begin(), batch);
    Value weights = input(shape, right, GetParam());
    Value y = b.matmul(input({batch, m, k}, left, GetParam()), transposed ? b.swap_axes(weights, -1, -2) : weights);
    EXPECT_EQ(run(y), rounded(expected, GetParam()));
  }

  void check_convolution(const Dims& image, int64_t outputs, const Window& window, int64_t groups) {
    const int64_t channels = image.back() / groups;
    Dims filter_shape = window.size;
    filter_shape.insert(filter_shape.begin(), outputs);
    filter_shape.push_back(channels);
    const Values x = random_integers(product(image));
    const Values filter = random_integers(product(filter_shape));
    Value y = b.convolution(input(image, x, GetParam()), input(filter_shape, filter, GetParam()), window, groups);

    const Dims shape = tensorweld::evaluate(y->shape, {});
    const int64_t taps = product(window.size);
    Values expected(product(shape));
    for (int64_t at = 0; at < std::ssize(expected); ++at) {
      const int64_t output = at % outputs;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t pixel = source_pixel(image, shape, window, at / outputs, tap);
        for (int64_t c = 0; pixel >= 0 && c < channels; ++c) {
          expected[at] += x[pixel * image.back() + output / (outputs / groups) * channels + c] *
                          filter[(output * taps + tap) * channels + c];
        }
      }
    }
    EXPECT_EQ(run(y), rounded(expected, GetParam()));
  }

 private:
  /// The pixel of the image that a tap of a result's pixel reads, or -1 in the padding.
  static int64_t source_pixel(const Dims& image, const Dims& result, const Window& window, int64_t pixel, int64_t tap) {
    int64_t source = 0;
    int64_t stride = 1;
    for (size_t i = window.size.size(); i-- > 0;) {
      const int64_t place = pixel % result[i + 1] * window.stride[i] + tap % window.size[i] * window.dilation[i] -
                            window.pad_before[i].value();
      if (place < 0 || place >= image[i + 1]) return -1;
      source += place * stride;
      stride *= image[i + 1];
      pixel /= result[i + 1];
      tap /= window.size[i];
    }
    return source + pixel * stride;
  }
};

TEST_P(ProductTest, MatmulMatchesLoops) {
  check_matmul(2, 3, 5, 4, false, false);
  check_matmul(2, 3, 5, 4, false, true);
  check_matmul(1, 1, 33, 130, true, true);
  check_matmul(3, 7, 1, 1, true, false);
  check_matmul(2, 70, 19, 131, true, false);
}

TEST_P(ProductTest, ConvolutionMatchesLoops) {
  const Window uneven{{3, 2}, {2, 1}, {1, 2}, {1, 0}, {2, 1}};
  check_convolution({2, 7, 6, 3}, 5, uneven, 1);
  check_convolution({2, 7, 6, 6}, 4, uneven, 2);
  check_convolution({2, 7, 6, 5}, 5, uneven, 5);
  check_convolution({2, 7, 6, 3}, 6, uneven, 3);
  check_convolution({2, 5, 5, 4}, 3, {{1, 1}, {2, 2}, {1, 1}, {0, 0}, {0, 0}}, 1);
  check_convolution({2, 9, 2}, 3, {{4}, {3}, {1}, {2}, {0}}, 1);
  check_convolution({1, 3, 4, 5, 2}, 2, {{2, 3, 2}, {1, 1, 2}, {1, 1, 1}, {0, 1, 1}, {1, 1, 0}}, 1);
}

TEST_P(ProductTest, LargeImagesAreConvolvedInBands) {
  check_convolution({3, 41, 23, 32}, 32, {{3, 1}, {1, 1}, {1, 1}, {1, 0}, {1, 0}}, 32);
  check_convolution({1, 131, 67, 64}, 1, {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 1);
}

INSTANTIATE_TEST_SUITE_P(Dtypes, ProductTest,
                         testing::Values(DType::Float32, DType::Float64, DType::Float16, DType::BFloat16, DType::Int8),
                         [](const auto& test) { return std::string(name_of(test.param)); });

TEST_F(CpuTest, AWidenedMatmulIsNotRounded) {
  EXPECT_EQ(run(b.matmul(input({1, 2}, {2048, 1}, DType::Float16), input({2, 1}, {1, 1}, DType::Float16), true)),
            Values{2049});
}

TEST_F(CpuTest, MultipliesBroadcastAndReversedMatrices) {
  Value repeated = b.broadcast(input({2}, {1, 2}), {2, 2});
  Value reversed = b.slice(input({2, 2}, {1, 2, 3, 4}), 0, 1, 2, -1);
  EXPECT_EQ(run(b.matmul(repeated, reversed)), (Values{5, 8, 5, 8}));
  EXPECT_EQ(run(b.matmul(reversed, repeated)), (Values{7, 14, 3, 6}));
}

}  // namespace
}  // namespace tensorweld::cpu
