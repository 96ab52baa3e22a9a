// ldmatrix, mma.sync and wgmma, with the fragments and the shared-memory layouts of the PTX ISA.
#include <cstring>

#include "emulator/cluster.h"
#include "ir/scalar_types.h"

namespace tensorweld::emulator {
namespace {

constexpr int kRows = 16;
constexpr int kDepth = 16;
constexpr int kMostColumns = 256;

using LeftMatrix = std::array<std::array<float, kDepth>, kRows>;

float value_of(Element element, unsigned bits) {
  const auto narrow = static_cast<uint16_t>(bits);
  return element == Element::Half ? widen(Half{narrow}) : widen(BFloat16{narrow});
}

/// The words of a lane hold pairs along K: for its quad's row, for 8 rows further, and then both 8 further along K.
void read_left_fragment(LeftMatrix& left, int lane, Element element, const unsigned* words) {
  for (int word = 0; word < 4; ++word) {
    float* pair = &left[lane / 4 + word % 2 * 8][lane % 4 * 2 + word / 2 * 8];
    pair[0] = value_of(element, words[word]);
    pair[1] = value_of(element, words[word] >> 16);
  }
}

/// All matrices are row-major, and `product` starts as zeros.
void multiply(const LeftMatrix& left, const float* __restrict right, int columns, float* __restrict product) {
  for (int row = 0; row < kRows; ++row) {
    for (int k = 0; k < kDepth; ++k) {
      for (int column = 0; column < columns; ++column) {
        product[row * columns + column] += left[row][k] * right[k * columns + column];
      }
    }
  }
}

/// Of each 8 columns, a lane holds two neighbours in its quad's row, and then the two that lie 8 rows further.
void write_sum_fragment(float* sums, int lane, const float* product, int columns, bool add) {
  for (int i = 0; i < columns / 2; ++i) {
    const float value = product[(lane / 4 + i / 2 % 2 * 8) * columns + i / 4 * 8 + lane % 4 * 2 + i % 2];
    sums[i] = add ? sums[i] + value : value;
  }
}

/// A wgmma's description of a matrix in shared memory.
class Descriptor {
 public:
  explicit Descriptor(uint64_t bits)
      : start_(field(bits, 0)), leading_(field(bits, 16)), stride_(field(bits, 32)), swizzle_(kSwizzles[bits >> 62]) {}

  /// Of the 16 bytes that start at (k, n). They run along N if `transposed`, and otherwise along K.
  unsigned address(unsigned k, unsigned n, bool transposed) const {
    if (swizzle_ == 0) return start_ + n / 8 * stride_ + k / 8 * leading_ + (transposed ? k : n) % 8 * 16;
    const unsigned plain = transposed
                               ? 2 * n / swizzle_ * leading_ + 2 * n % swizzle_ + k / 8 * stride_ + k % 8 * swizzle_
                               : n / 8 * stride_ + n % 8 * swizzle_ + 2 * k;
    return swizzled(start_ + plain, swizzle_);
  }

  /// The base offset, which we do not model, and the reserved bits.
  static constexpr uint64_t kUnusedBits = 0x3fffc000c000c000;

 private:
  static constexpr std::array<unsigned, 4> kSwizzles = {0, 128, 64, 32};
  static unsigned field(uint64_t bits, int shift) { return (bits >> shift & 0x3fff) * 16; }

  unsigned start_, leading_, stride_, swizzle_;
};

struct WgmmaOperand {
  Element element;
  int columns;
  bool transposed;
  float* d;
  const unsigned* a;
  uint64_t a_descriptor, b;
  bool add;
};

}  // namespace

void Cluster::load_matrices(unsigned* matrices, unsigned address, bool transposed) {
  struct Operand {
    unsigned* matrices;
    const char* row;
    bool transposed;
  } own{matrices, resolve_own(address, sizeof(Cell), sizeof(Cell)), transposed};
  with_warp("load_matrices", Lanes::All, &own, [](Cluster&, const Operands& operands) {
    std::array<std::array<uint16_t, 8>, kWarp> rows;
    for (int lane = 0; lane < kWarp; ++lane) {
      std::memcpy(rows[lane].data(), static_cast<Operand*>(operands[lane])->row, sizeof(Cell));
    }
    for (int lane = 0; lane < kWarp; ++lane) {
      const auto& operand = *static_cast<Operand*>(operands[lane]);
      for (int matrix = 0; matrix < 4; ++matrix) {
        const auto at = [&](int column) -> unsigned {
          return operand.transposed ? rows[8 * matrix + column][lane / 4] : rows[8 * matrix + lane / 4][column];
        };
        operand.matrices[matrix] = at(lane % 4 * 2) | at(lane % 4 * 2 + 1) << 16;
      }
    }
  });
}

void Cluster::mma(Element element, float* d, const unsigned* a, unsigned b0, unsigned b1) {
  struct Operand {
    Element element;
    float* d;
    const unsigned* a;
    std::array<unsigned, 2> b;
  } own{element, d, a, {b0, b1}};
  with_warp("mma", Lanes::All, &own, [](Cluster&, const Operands& operands) {
    constexpr int kColumns = 8;
    LeftMatrix left;
    std::array<float, size_t{kDepth} * kColumns> right;
    for (int lane = 0; lane < kWarp; ++lane) {
      const auto& operand = *static_cast<Operand*>(operands[lane]);
      read_left_fragment(left, lane, operand.element, operand.a);
      for (int i = 0; i < 4; ++i) {
        const int k = lane % 4 * 2 + i % 2 + i / 2 * 8;
        right[k * kColumns + lane / 4] = value_of(operand.element, operand.b[i / 2] >> i % 2 * 16);
      }
    }
    std::array<float, size_t{kRows} * kColumns> product{};
    multiply(left, right.data(), kColumns, product.data());
    for (int lane = 0; lane < kWarp; ++lane) {
      write_sum_fragment(static_cast<Operand*>(operands[lane])->d, lane, product.data(), kColumns, true);
    }
  });
}

// Each warp of a warpgroup computes its own 16 rows. A product reads shared memory when it starts, checks that nothing
// there has changed when it is waited for, and only then reaches the registers.

void Cluster::wgmma_begin() {
  with_warp("wgmma_begin", Lanes::All, nullptr,
            [](Cluster& cluster, const Operands&) { cluster.current_->warp->wgmma_fenced = true; });
}

void Cluster::wgmma(Element element, int columns, bool transposed, float* d, const unsigned* a,
                    unsigned long long a_descriptor, unsigned long long b, bool add) {
  WgmmaOperand own{element, columns, transposed, d, a, a_descriptor, b, add};
  with_warp("wgmma", Lanes::All, &own,
            [](Cluster& cluster, const Operands& operands) { cluster.start_product(operands); });
}

void Cluster::read_matrix(Product& product, uint64_t descriptor, Element element, bool transposed, int first,
                          int columns, float* matrix) {
  if ((descriptor & Descriptor::kUnusedBits) != 0) fail("the matrix descriptor {:#x} has stray bits", descriptor);
  const Descriptor layout(descriptor);
  for (int k = 0; k < kDepth; k += transposed ? 1 : 8) {
    for (int n = 0; n < columns; n += transposed ? 8 : 1) {
      const char* cell = resolve_own(layout.address(k, first + n, transposed), sizeof(Cell), sizeof(Cell));
      std::array<uint16_t, 8> values;
      std::memcpy(values.data(), cell, sizeof(Cell));
      product.cells.emplace_back(cell, bit_cast<Cell>(values));
      for (int i = 0; i < 8; ++i) {
        matrix[k * columns + n + i * (transposed ? 1 : columns)] = value_of(element, values[i]);
      }
    }
  }
}

void Cluster::start_product(const Operands& operands) {
  Warp& warp = *current_->warp;
  const auto& [element, columns, transposed, d, a, a_descriptor, b, add] = *static_cast<WgmmaOperand*>(operands[0]);
  if (!warp.wgmma_fenced) fail("wgmma without wgmma_begin");
  if ((thread / 128 + 1) * 128 > static_cast<int>(launch_.geometry.block[0])) fail("wgmma in a partial warpgroup");

  Product product{warp.product_groups, add};
  LeftMatrix left;
  for (int lane = 0; lane < kWarp; ++lane) {
    const auto& operand = *static_cast<WgmmaOperand*>(operands[lane]);
    if (operand.a_descriptor != a_descriptor || operand.b != b || operand.add != add) {
      fail("the lanes of a warp disagree on a wgmma's operands");
    }
    if (a != nullptr) read_left_fragment(left, lane, element, operand.a);
    product.destinations[lane] = operand.d;
  }

  std::array<float, size_t{kDepth} * kMostColumns> right;
  if (a == nullptr) {
    read_matrix(product, a_descriptor, element, false, thread / kWarp % 4 * kRows, kRows, right.data());
    for (int i = 0; i < kRows * kDepth; ++i) left[i % kRows][i / kRows] = right[i];
  }
  read_matrix(product, b, element, transposed, 0, columns, right.data());
  product.values.resize(size_t{kRows} * columns);
  multiply(left, right.data(), columns, product.values.data());
  warp.products.push_back(std::move(product));
}

void Cluster::wgmma_commit() {
  with_warp("wgmma_commit", Lanes::All, nullptr,
            [](Cluster& cluster, const Operands&) { ++cluster.current_->warp->product_groups; });
}

void Cluster::wgmma_wait(int pending) {
  with_warp("wgmma_wait", Lanes::All, &pending, [](Cluster& cluster, const Operands& operands) {
    cluster.finish_products(*static_cast<int*>(operands[0]));
  });
}

void Cluster::finish_products(int pending) {
  Warp& warp = *current_->warp;
  for (; !warp.products.empty() && warp.products.front().group < warp.product_groups - pending;
       warp.products.pop_front()) {
    const Product& product = warp.products.front();
    for (const auto& [place, cell] : product.cells) {
      if (std::memcmp(place, cell.data(), sizeof(Cell)) != 0) {
        fail("byte {} of shared memory changed while a wgmma was reading it", place - shared_memory);
      }
    }
    const int columns = static_cast<int>(product.values.size()) / kRows;
    for (int lane = 0; lane < kWarp; ++lane) {
      write_sum_fragment(product.destinations[lane], lane, product.values.data(), columns, product.add);
    }
  }
}

}  // namespace tensorweld::emulator
