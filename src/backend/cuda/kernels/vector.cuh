// Short vectors in registers, and the operations across lanes that all kernels share.
#pragma once

#include "backend/cuda/kernels/hardware.cuh"
#include "ir/scalar_math.h"

#define TW_UNROLL _Pragma("unroll")
/// A loop that is always unrolled, so that `i` can index registers.
#define TW_EACH(i, count) TW_UNROLL for (int i = 0; i < (count); ++i)

namespace tensorweld {

constexpr int kWarp = 32;
constexpr int kWarpgroup = 128;
constexpr float kInfinity = __builtin_bit_cast(float, 0x7f800000);
constexpr float kLog2E = 1.44269504F;

template <class T>
TW_INLINE constexpr T least(T a, T b) {
  return a < b ? a : b;
}
template <class T>
TW_INLINE constexpr T greatest(T a, T b) {
  return a < b ? b : a;
}
/// For a positive `b`.
template <class T>
TW_INLINE constexpr T divide_down(T a, T b) {
  return (a < 0 ? a - b + 1 : a) / b;
}
/// For an `a` that is not negative, which spares the corrections of a signed division.
template <class T>
TW_INLINE T divide_index(T a, decltype(a + 0) b) {
  return static_cast<T>(math::wrapping(a) / math::wrapping(b));
}
template <class T>
TW_INLINE constexpr T divide_up(T a, T b) {
  return (a + b - 1) / b;
}

template <class T, int kCount, bool kInWords = (kIsNarrowFloat<T> && kCount % 2 == 0)>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Vec {
  T values[kCount];

  TW_INLINE T operator[](int i) const { return values[i]; }
  TW_INLINE void set(int i, T value) { values[i] = value; }
};

/// Pairs of 16-bit floats stay in words. Otherwise the compiler takes them apart and joins them again at every copy.
template <class T, int kCount>
struct alignas(2 * kCount < 16 ? 2 * kCount : 16) Vec<T, kCount, true> {
  uint32_t words[kCount / 2];

  TW_INLINE T operator[](int i) const { return bit_cast<T>(static_cast<uint16_t>(words[i / 2] >> i % 2 * 16)); }
  /// Set the even element of a pair first.
  TW_INLINE void set(int i, T value) {
    const uint32_t bits = bit_cast<uint16_t>(value);
    words[i / 2] = i % 2 == 0 ? bits : words[i / 2] | bits << 16;
  }
};

template <int kCount, class T>
TW_INLINE Vec<T, kCount> read(const T* source) {
  return *reinterpret_cast<const Vec<T, kCount>*>(source);
}
template <int kCount, class T>
TW_INLINE Vec<T, kCount> read(const T* source, bool valid) {
  Vec<T, kCount> values{};
  if (valid) values = read<kCount>(source);
  return values;
}
template <class T, int kCount>
TW_INLINE void write(T* destination, const Vec<T, kCount>& values) {
  *reinterpret_cast<Vec<T, kCount>*>(destination) = values;
}

template <class T, int kCount, bool kInWords>
TW_INLINE Vec<T, kCount> choose(bool first, const Vec<T, kCount, kInWords>& a, const Vec<T, kCount, kInWords>& b) {
  Vec<T, kCount> chosen;
  if constexpr (kInWords) {
    TW_EACH(i, kCount / 2) chosen.words[i] = first ? a.words[i] : b.words[i];
  } else {
    TW_EACH(i, kCount) chosen.set(i, first ? a[i] : b[i]);
  }
  return chosen;
}

/// Converts each element. A single one is repeated.
template <class To, int kCount, class From, int kFromCount>
TW_INLINE Vec<To, kCount> to_vector(const Vec<From, kFromCount>& from) {
  Vec<To, kCount> to;
  if constexpr (kIsSame<To, From> && kCount == kFromCount) {
    to = from;
  } else if constexpr (kIsNarrowFloat<To> && kIsSame<From, float> && kFromCount % 2 == 0) {
    TW_EACH(i, kCount / 2) to.words[i] = pack_pair<To>(from[2 * i], from[2 * i + 1]);
  } else if constexpr (kIsSame<To, Float8> && kIsFloat<From> && kFromCount % 2 == 0) {
    Vec<uint16_t, kCount / 2> pairs;
    TW_EACH(i, kCount / 2) {
      pairs.set(i, round_to_float8_pair(convert<float>(from[2 * i]), convert<float>(from[2 * i + 1])));
    }
    to = bit_cast<Vec<To, kCount>>(pairs);
  } else {
    TW_EACH(i, kCount) to.set(i, convert<To>(from[i % kFromCount]));
  }
  return to;
}

TW_INLINE int lane_index() { return thread_index() % kWarp; }
/// Taken from one lane, which tells the compiler that the warp agrees on it.
TW_INLINE int warp_index() { return static_cast<int>(shuffle_bits(thread_index() / kWarp, 0) % kWarp); }
// In every matrix fragment, a quad of four neighbouring lanes shares a row.
TW_INLINE int quad_index() { return lane_index() / 4; }
TW_INLINE int lane_in_quad() { return thread_index() % 4; }

template <class T>
TW_INLINE T shuffle_xor(T value, int mask) {
  if constexpr (sizeof(T) == 8) {
    const auto bits = bit_cast<uint64_t>(value);
    const uint64_t low = shuffle_xor_bits(static_cast<uint32_t>(bits), mask);
    return bit_cast<T>(uint64_t{shuffle_xor_bits(static_cast<uint32_t>(bits >> 32), mask)} << 32 | low);
  } else if constexpr (sizeof(T) == 4) {
    return bit_cast<T>(shuffle_xor_bits(bit_cast<uint32_t>(value), mask));
  } else {
    return static_cast<T>(shuffle_xor_bits(static_cast<uint32_t>(value), mask));
  }
}

struct Sum {
  template <class T>
  TW_INLINE T operator()(T a, T b) const {
    return math::add(a, b);
  }
};
struct Product {
  template <class T>
  TW_INLINE T operator()(T a, T b) const {
    return math::mul(a, b);
  }
};
struct Min {
  template <class T>
  TW_INLINE T operator()(T a, T b) const {
    return math::minimum(a, b);
  }
};
struct Max {
  template <class T>
  TW_INLINE T operator()(T a, T b) const {
    return math::maximum(a, b);
  }
};

/// Combines the values of `kLanes` lanes that lie `kStride` apart, and gives each of them the result.
template <class Combine, int kLanes, int kStride = 1, class T>
TW_INLINE T across_lanes(T value) {
  TW_UNROLL
  for (int mask = kStride; mask < kLanes * kStride; mask *= 2) value = Combine{}(value, shuffle_xor(value, mask));
  return value;
}

/// Until here, a kernel may read only what no kernel of the call has written so far, and may write no global memory.
/// One that joins the wave of the kernel before needs only earlier waves, which had ended when that one got here.
template <class P>
TW_INLINE void wait_for_earlier_waves(const P& p) {
  if (!p.joins_previous) wait_for_dependencies();
}
/// The same, and then lets the next kernel start. Every block must get here.
template <class P>
TW_INLINE void follow_previous_kernel(const P& p) {
  wait_for_earlier_waves(p);
  launch_dependents();
}
/// Ends every kernel. The next wave waits only for the last kernel of this one, so that must not end before the others.
template <class P>
TW_INLINE void outlast_previous_kernel(const P& p) {
  if (p.joins_previous && block_x() == 0 && thread_index() == 0) wait_for_dependencies();
}

}  // namespace tensorweld
