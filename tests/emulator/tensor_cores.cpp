// ldmatrix, mma.sync and wgmma, with the fragments and the shared-memory layouts of the PTX ISA.
#include <cmath>
#include <cstring>
#include <limits>
#include <span>

#include "emulator/cluster.h"
#include "ir/scalar_types.h"

namespace tensorweld::emulator {
namespace {

constexpr int kRows = 16;
constexpr int kMostColumns = 256;
constexpr int kMostDepth = sizeof(Line);

using LeftMatrix = std::array<Line, kRows>;
using Values = std::array<float, kMostDepth>;

float float8_value(uint8_t bits) {
  if ((bits & 0x7f) == 0x7f) return std::numeric_limits<float>::quiet_NaN();
  const int exponent = bits >> 3 & 15;
  const float magnitude =
      std::ldexp(static_cast<float>((bits & 7) + (exponent > 0 ? 8 : 0)), std::max(exponent, 1) - 10);
  return bits >= 0x80 ? -magnitude : magnitude;
}

int depth_of(Element element) {
  return element == Element::Tf32 ? 8 : element == Element::Half || element == Element::BFloat16 ? 16 : 32;
}

Values values_of(Element element, const Line& line) {
  const auto bytes = bit_cast<std::array<uint8_t, sizeof(Line)>>(line);
  Values values{};
  for (size_t k = 0; k < static_cast<size_t>(depth_of(element)); ++k) {
    switch (element) {
      case Element::Half: values[k] = widen(Half{line[k]}); break;
      case Element::BFloat16: values[k] = widen(BFloat16{line[k]}); break;
      case Element::Tf32: values[k] = bit_cast<float>(uint32_t{line[2 * k + 1]} << 16 | (line[2 * k] & 0xe000U)); break;
      case Element::Int8: values[k] = static_cast<int8_t>(bytes[k]); break;
      case Element::Float8: values[k] = float8_value(bytes[k]); break;
    }
  }
  return values;
}

/// Of each 16 bytes of a line, the lanes of a quad hold a word each.
void put_word(Line& line, int lane, int cell, unsigned word) {
  std::memcpy(&line[cell * 8 + lane % 4 * 2], &word, sizeof(word));
}

/// A lane's words are for its quad's row, for 8 rows further, and then for both one cell further along K.
void read_left_fragment(LeftMatrix& left, int lane, const unsigned* words) {
  for (int word = 0; word < 4; ++word) put_word(left[lane / 4 + word % 2 * 8], lane, word / 2, words[word]);
}

/// `product` is row-major, and starts as zeros. Floats hold these few products of 8-bit integers exactly.
void multiply(Element element, const LeftMatrix& left, std::span<const Line> right, float* __restrict product) {
  const auto columns = static_cast<int>(right.size());
  const int depth = depth_of(element);
  std::array<std::array<float, kMostColumns>, kMostDepth> by_depth;
  for (int column = 0; column < columns; ++column) {
    const Values values = values_of(element, right[column]);
    for (int k = 0; k < depth; ++k) by_depth[k][column] = values[k];
  }
  for (int row = 0; row < kRows; ++row) {
    const Values values = values_of(element, left[row]);
    for (int k = 0; k < depth; ++k) {
      for (int column = 0; column < columns; ++column)
        product[row * columns + column] += values[k] * by_depth[k][column];
    }
  }
}

/// Of each 8 columns, a lane holds two neighbours in its quad's row, and then the two that lie 8 rows further.
void write_sum_fragment(Element element, void* fragment, int lane, const float* product, int columns, bool add) {
  const auto write = [&]<class Sum>(Sum* sums) {
    for (int i = 0; i < columns / 2; ++i) {
      const auto value =
          static_cast<Sum>(product[(lane / 4 + i / 2 % 2 * 8) * columns + i / 4 * 8 + lane % 4 * 2 + i % 2]);
      sums[i] = add ? sums[i] + value : value;
    }
  };
  if (element == Element::Int8) return write(static_cast<int32_t*>(fragment));
  write(static_cast<float*>(fragment));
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
  void* d;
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

void Cluster::mma(Element element, void* d, const unsigned* a, unsigned b0, unsigned b1) {
  struct Operand {
    Element element;
    void* d;
    const unsigned* a;
    std::array<unsigned, 2> b;
  } own{element, d, a, {b0, b1}};
  with_warp("mma", Lanes::All, &own, [](Cluster&, const Operands& operands) {
    constexpr int kColumns = 8;
    LeftMatrix left;
    std::array<Line, kColumns> right;
    for (int lane = 0; lane < kWarp; ++lane) {
      const auto& operand = *static_cast<Operand*>(operands[lane]);
      read_left_fragment(left, lane, operand.a);
      for (int cell = 0; cell < 2; ++cell) put_word(right[lane / 4], lane, cell, operand.b[cell]);
    }
    const Element element = static_cast<Operand*>(operands[0])->element;
    std::array<float, size_t{kRows} * kColumns> product{};
    multiply(element, left, right, product.data());
    for (int lane = 0; lane < kWarp; ++lane) {
      write_sum_fragment(element, static_cast<Operand*>(operands[lane])->d, lane, product.data(), kColumns, true);
    }
  });
}

// Each warp of a warpgroup computes its own 16 rows. A product reads shared memory when it starts, checks that nothing
// there has changed when it is waited for, and only then reaches the registers.

void Cluster::wgmma_begin() {
  with_warp("wgmma_begin", Lanes::All, nullptr,
            [](Cluster& cluster, const Operands&) { cluster.current_->warp->wgmma_fenced = true; });
}

void Cluster::wgmma(Element element, int columns, bool transposed, void* d, const unsigned* a,
                    unsigned long long a_descriptor, unsigned long long b, bool add) {
  WgmmaOperand own{element, columns, transposed, d, a, a_descriptor, b, add};
  with_warp("wgmma", Lanes::All, &own,
            [](Cluster& cluster, const Operands& operands) { cluster.start_product(operands); });
}

void Cluster::read_matrix(Product& product, uint64_t descriptor, bool transposed, int first, int count, Line* lines) {
  if ((descriptor & Descriptor::kUnusedBits) != 0) fail("the matrix descriptor {:#x} has stray bits", descriptor);
  const Descriptor layout(descriptor);
  for (int k = 0; k < 16; k += transposed ? 1 : 8) {
    for (int n = 0; n < count; n += transposed ? 8 : 1) {
      const char* cell = resolve_own(layout.address(k, first + n, transposed), sizeof(Cell), sizeof(Cell));
      std::array<uint16_t, 8> values;
      std::memcpy(values.data(), cell, sizeof(Cell));
      product.cells.emplace_back(cell, bit_cast<Cell>(values));
      for (int i = 0; i < 8; ++i) (transposed ? lines[n + i][k] : lines[n][k + i]) = values[i];
    }
  }
}

void Cluster::start_product(const Operands& operands) {
  Warp& warp = *current_->warp;
  const auto& [element, columns, transposed, d, a, a_descriptor, b, add] = *static_cast<WgmmaOperand*>(operands[0]);
  if (!warp.wgmma_fenced) fail("wgmma without wgmma_begin");
  if ((thread / 128 + 1) * 128 > static_cast<int>(launch_.geometry.block[0])) fail("wgmma in a partial warpgroup");

  Product product{warp.product_groups, element, add};
  LeftMatrix left;
  for (int lane = 0; lane < kWarp; ++lane) {
    const auto& operand = *static_cast<WgmmaOperand*>(operands[lane]);
    if (operand.a_descriptor != a_descriptor || operand.b != b || operand.add != add) {
      fail("the lanes of a warp disagree on a wgmma's operands");
    }
    if (a != nullptr) read_left_fragment(left, lane, operand.a);
    product.destinations[lane] = operand.d;
  }

  if (a == nullptr) read_matrix(product, a_descriptor, false, thread / kWarp % 4 * kRows, kRows, left.data());
  std::array<Line, kMostColumns> right;
  read_matrix(product, b, transposed, 0, columns, right.data());
  product.values.resize(size_t{kRows} * columns);
  multiply(element, left, std::span(right).first(columns), product.values.data());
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
      write_sum_fragment(product.element, product.destinations[lane], lane, product.values.data(), columns,
                         product.add);
    }
  }
}

}  // namespace tensorweld::emulator
