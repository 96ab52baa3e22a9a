// What all ways of sorting compare: unsigned integers that are in the order in which their values must end up.
#pragma once

#include "backend/cuda/kernels/scan.cuh"

namespace tensorweld {

template <int kBytes>
TW_INLINE auto unsigned_zero() {
  if constexpr (kBytes == 1) return uint8_t{};
  if constexpr (kBytes == 2) return uint16_t{};
  if constexpr (kBytes == 4) return uint32_t{};
  if constexpr (kBytes == 8) return uint64_t{};
}
template <int kBytes>
using Unsigned = decltype(unsigned_zero<kBytes>());

/// Every NaN is the largest value, and the two zeros are equal.
template <bool kDescending, class T>
TW_INLINE Unsigned<sizeof(T)> sort_key(T value) {
  using Bits = Unsigned<sizeof(T)>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
  auto bits = bit_cast<Bits>(value);
  if constexpr (kIsFloat<T>) {
    bits = bits > kSign ? ~bits : bits | kSign;
    if (widen(value) != widen(value)) bits = ~Bits{0};
  } else if constexpr (!kIsSame<T, bool>) {
    if (math::kIsSigned<T>) bits ^= kSign;
  }
  return kDescending ? ~bits : bits;
}

/// No value has a later one.
template <bool kDescending, class T>
TW_INLINE Unsigned<sizeof(T)> last_key() {
  if constexpr (kDescending && kIsFloat<T>) return sort_key<true>(convert<T>(-kInfinity));
  return static_cast<Unsigned<sizeof(T)>>(~uint64_t{0});
}

/// A key above its position, in one word. No two are equal, so the order is stable.
template <class Word, int kPositionBits>
struct PackedEntry {
  Word word;

  static TW_INLINE PackedEntry of(Word key, uint32_t position) { return {key << kPositionBits | position}; }
  TW_INLINE uint32_t position() const { return static_cast<uint32_t>(word & ((Word{1} << kPositionBits) - 1)); }
  TW_INLINE bool operator<(PackedEntry other) const { return word < other.word; }
  TW_INLINE PackedEntry operator~() const { return {~word}; }
  TW_INLINE PackedEntry from_lane(int mask) const { return {shuffle_xor(word, mask)}; }
};

struct WideEntry {
  uint64_t key;
  uint32_t place;

  static TW_INLINE WideEntry of(uint64_t key, uint32_t position) { return {key, position}; }
  TW_INLINE uint32_t position() const { return place; }
  TW_INLINE bool operator<(WideEntry other) const {
    return key < other.key || (key == other.key && place < other.place);
  }
  TW_INLINE WideEntry operator~() const { return {~key, ~place}; }
  TW_INLINE WideEntry from_lane(int mask) const { return {shuffle_xor(key, mask), shuffle_xor(place, mask)}; }
};

/// Calls `use(i, key)` for the elements `first + i * step` of a line. Beyond its end, it reads the last one again.
template <int kCount, class P, class Use>
TW_INLINE void read_keys(const P& p, typename P::Index row, typename P::Index first, int step, const Use& use) {
  typename P::Input inputs[kCount];
  TW_EACH(i, kCount) {
    inputs[i].prepare(p, row, least<typename P::Index>(first + i * step, p.length() - 1));
    inputs[i].fetch(p);
  }
  TW_EACH(i, kCount) use(i, sort_key<P::kDescending>(inputs[i].finish(p)[0]));
}

}  // namespace tensorweld
