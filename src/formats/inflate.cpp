#include "formats/inflate.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace tensorweld {
namespace {

constexpr int kLongestCode = 15;
constexpr int kEndOfBlock = 256;

void require(bool condition) {
  if (!condition) throw UserError("its compressed data is damaged");
}

/// A canonical Huffman code.
struct Code {
  explicit Code(std::span<const int> lengths) {
    for (int length = 1; length <= kLongestCode; ++length) {
      for (int symbol = 0; symbol < std::ssize(lengths); ++symbol) {
        if (lengths[symbol] != length) continue;
        symbols.push_back(symbol);
        ++counts[length];
      }
    }
  }

  std::array<int, kLongestCode + 1> counts{};
  std::vector<int> symbols;  ///< In the order of their codes.
};

class Inflater {
 public:
  Inflater(std::span<const std::byte> packed, uint64_t size) : packed_(packed), size_(size) {}

  std::vector<std::byte> run() {
    for (bool is_last = false; !is_last;) {
      is_last = bits(1) == 1;
      switch (bits(2)) {
        case 0: stored_block(); break;
        case 1: fixed_block(); break;
        case 2: dynamic_block(); break;
        default: require(false);
      }
    }
    require(output_.size() == size_);
    return std::move(output_);
  }

 private:
  int bits(int count) {
    require(place_ + count <= 8 * packed_.size());
    int value = 0;
    for (int i = 0; i < count; ++i, ++place_)
      value |= ((static_cast<int>(packed_[place_ / 8]) >> (place_ % 8)) & 1) << i;
    return value;
  }

  int symbol(const Code& code) {
    int rank = 0;  // Among the codes of the present length.
    for (int length = 1, shorter = 0; length <= kLongestCode; ++length) {
      rank = 2 * rank + bits(1);
      if (rank < code.counts[length]) return code.symbols[shorter + rank];
      rank -= code.counts[length];
      shorter += code.counts[length];
    }
    require(false);
    return 0;
  }

  void put(std::byte byte) {
    require(output_.size() < size_);
    output_.push_back(byte);
  }

  void stored_block() {
    place_ = (place_ + 7) / 8 * 8;
    const int count = bits(16);
    require((count ^ bits(16)) == 0xffff);
    for (int i = 0; i < count; ++i) put(static_cast<std::byte>(bits(8)));
  }

  void fixed_block() {
    std::vector<int> lengths(288, 8);
    std::fill(&lengths[144], &lengths[256], 9);
    std::fill(&lengths[256], &lengths[280], 7);
    coded_block(Code(lengths), Code(std::vector<int>(30, 5)));
  }

  void dynamic_block() {
    constexpr std::array kOrder = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
    const size_t literals = bits(5) + 257;
    const size_t total = literals + bits(5) + 1;
    std::array<int, kOrder.size()> short_lengths{};
    for (const int index : std::span(kOrder).first(bits(4) + 4)) short_lengths[index] = bits(3);
    const Code code(short_lengths);
    std::vector<int> lengths;
    while (lengths.size() < total) {
      const int next = symbol(code);
      require(next != 16 || !lengths.empty());
      const int count = next == 16 ? 3 + bits(2) : next == 17 ? 3 + bits(3) : next == 18 ? 11 + bits(7) : 1;
      const int length = next == 16 ? lengths.back() : next > 16 ? 0 : next;
      lengths.insert(lengths.end(), count, length);
    }
    require(lengths.size() == total);
    coded_block(Code(std::span(lengths).first(literals)), Code(std::span(lengths).subspan(literals)));
  }

  /// The first `2 * group` symbols stand for themselves. After them each `group` has one more extra bit.
  int number(int symbol, int group) {
    const int extra = symbol / group - 1;
    return extra <= 0 ? symbol : ((group + symbol % group) << extra) + bits(extra);
  }

  void coded_block(const Code& literals, const Code& distances) {
    for (int next = symbol(literals); next != kEndOfBlock; next = symbol(literals)) {
      if (next < kEndOfBlock) {
        put(static_cast<std::byte>(next));
        continue;
      }
      const int count = next == 285 ? 258 : 3 + number(next - kEndOfBlock - 1, 4);
      const size_t distance = 1 + number(symbol(distances), 2);
      require(distance <= output_.size());
      for (int i = 0; i < count; ++i) put(output_[output_.size() - distance]);
    }
  }

  std::span<const std::byte> packed_;
  uint64_t size_;
  uint64_t place_ = 0;  ///< In bits.
  std::vector<std::byte> output_;
};

}  // namespace

std::vector<std::byte> inflate(std::span<const std::byte> packed, uint64_t size) {
  return Inflater(packed, size).run();
}

}  // namespace tensorweld
