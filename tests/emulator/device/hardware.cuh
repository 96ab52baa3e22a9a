// Stands in for src/backend/cuda/kernels/hardware.cuh, which describes each function, and has the same conditions on
// the capability. The compiler's command line defines TW_CAPABILITY.
#pragma once

#include "ir/scalar_types.h"
#include "machine.h"

#define TW_BY_VALUE const
#define TW_KERNEL(threads, resident_blocks) \
  constexpr int kMostThreads = threads;     \
  extern "C" void
#define TW_CALLED

// The little of CUDA that the tests' custom kernels use.
extern const int kMostThreads;
#define threadIdx (tensorweld::emulator::Place{tensorweld::thread_index()})
#define blockIdx (tensorweld::emulator::Place{tensorweld::block_x(), tensorweld::emulator::machine->block[1]})
#define blockDim (tensorweld::emulator::Place{kMostThreads, 1})

namespace tensorweld {
namespace emulator {

inline Machine* machine;

template <class T>
constexpr Element kElement = kIsSame<T, Half>       ? Element::Half
                             : kIsSame<T, BFloat16> ? Element::BFloat16
                             : kIsSame<T, float>    ? Element::Tf32
                             : kIsSame<T, int8_t>   ? Element::Int8
                                                    : Element::Float8;

struct Place {
  int x, y;
};

struct alignas(16) Cell {
  uint32_t words[4];
};

inline float flush_subnormal(float x) { return __builtin_fabsf(x) < 0x1p-126F ? __builtin_copysignf(0, x) : x; }

}  // namespace emulator

inline int thread_index() { return emulator::machine->thread; }
inline int block_x() { return emulator::machine->block[0]; }

inline void sync_block() { emulator::machine->sync_block(); }
inline void sync_warp() { emulator::machine->sync_warp(); }
inline uint32_t shuffle_bits(uint32_t bits, int lane) { return emulator::machine->shuffle(bits, lane); }
inline uint32_t shuffle_xor_bits(uint32_t bits, int mask) { return shuffle_bits(bits, thread_index() ^ mask); }
inline bool any_in_warp(bool condition) { return emulator::machine->any_in_warp(condition); }
inline uint32_t lanes_where(bool condition) {
  uint32_t lanes = uint32_t{condition} << thread_index() % 32;
  for (int mask = 1; mask < 32; mask *= 2) lanes |= shuffle_xor_bits(lanes, mask);
  return lanes;
}

inline void launch_dependents() {}
inline void wait_for_dependencies() {
#if TW_CAPABILITY >= 90
  emulator::machine->wait_for_dependencies();
#endif
}

inline int count_bits(uint32_t bits) { return __builtin_popcount(bits); }
inline float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float exp2_fast(float x) { return emulator::flush_subnormal(__builtin_exp2f(x)); }
inline float reciprocal_fast(float x) { return emulator::flush_subnormal(1 / emulator::flush_subnormal(x)); }
template <class T>
uint32_t pack_pair(float low, float high) {
  return convert<T>(low).bits | uint32_t{convert<T>(high).bits} << 16;
}

template <bool kReadOnce>
void load_weights(uint32_t (&words)[4], const void* source) {
  const emulator::Cell cell = *static_cast<const emulator::Cell*>(source);
  memcpy(words, &cell, sizeof(cell));
}
// Threads change only at barriers and warp-wide instructions, so all between those is atomic.
inline void add_atomically(float* target, float value) { *target += value; }
inline uint32_t compare_and_swap(uint32_t* word, uint32_t expected, uint32_t desired) {
  return __sync_val_compare_and_swap(word, expected, desired);
}
inline uint64_t compare_and_swap(uint64_t* word, uint64_t expected, uint64_t desired) {
  return __sync_val_compare_and_swap(word, expected, desired);
}

inline char* shared_memory() { return emulator::machine->shared_memory; }
inline uint32_t increase(uint32_t* counter, uint32_t by) { return (*counter += by) - by; }
inline uint32_t shared_address(const void* pointer) { return emulator::machine->shared_address(pointer); }

inline void publish_to_tensor_cores() {}
inline void commit_copies() { emulator::machine->commit_copies(); }
template <int kPending>
void wait_for_copies() {
  emulator::machine->wait_for_copies(kPending);
}
inline void copy_async(uint32_t address, const void* source, bool valid) {
  emulator::machine->copy_async(address, source, valid);
#if TW_CAPABILITY < 80
  commit_copies();
  wait_for_copies<0>();
#endif
}

#if TW_CAPABILITY >= 75

template <bool kTransposed>
void load_matrices(uint32_t* matrices, uint32_t address) {
  emulator::machine->load_matrices(matrices, address, kTransposed);
}
#if TW_CAPABILITY >= 80
inline uint32_t round_to_tf32(float x) { return x == x ? (bit_cast<uint32_t>(x) + 0x1000) & ~0x1fffU : 0x7fffe000; }
#endif
template <class T, class Sum>
void mma(Sum* d, const uint32_t* a, uint32_t b0, uint32_t b1) {
  static_assert(TW_CAPABILITY >= 80 || kIsSame<T, Half>);
  emulator::machine->mma(emulator::kElement<T>, d, a, b0, b1);
}

#endif
#if TW_CAPABILITY == 90

inline void cluster_arrive() { emulator::machine->cluster_arrive(); }
inline void cluster_wait() { emulator::machine->cluster_wait(); }
inline uint32_t address_in_block(uint32_t address, int rank) {
  return emulator::machine->address_in_block(address, rank);
}

inline bool elect_one_lane() {
  sync_warp();
  return thread_index() % 32 == 0;
}

inline void barrier_init(uint32_t barrier, int arrivals) { emulator::machine->barrier_init(barrier, arrivals); }
inline void publish_barriers() {}
inline void barrier_arrive(uint32_t barrier) { emulator::machine->barrier_arrive(barrier, 0); }
inline void barrier_arrive_in_cluster(uint32_t barrier) { barrier_arrive(barrier); }
inline void barrier_expect(uint32_t barrier, int bytes) { emulator::machine->barrier_arrive(barrier, bytes); }
inline void barrier_wait(uint32_t barrier, int parity) { emulator::machine->barrier_wait(barrier, parity); }

template <int kCount>
struct Blocks {
  int first = 0;

  template <class Copy>
  void each(uint32_t address, uint32_t barrier, const Copy& copy) const {
    if (kCount == 1) return copy(address, barrier);
    for (int rank = first; rank < first + kCount; ++rank)
      copy(address_in_block(address, rank), address_in_block(barrier, rank));
  }
};

template <bool kReadOnce, int kCount = 1>
void copy_bulk(uint32_t address, const void* source, int bytes, uint32_t barrier, Blocks<kCount> to = {}) {
  to.each(address, barrier,
          [&](uint32_t at, uint32_t counter) { emulator::machine->transfer(at, source, bytes, counter); });
}

using TensorMap = emulator::TensorDescription;
inline void prefetch_map(const TensorMap& /*map*/) {}
template <int kCount = 1>
void copy_box(uint32_t address, const TensorMap& map, int x, int y, int z, int w, uint32_t barrier,
              Blocks<kCount> to = {}) {
  const int corner[] = {x, y, z, w};
  to.each(address, barrier,
          [&](uint32_t at, uint32_t counter) { emulator::machine->copy_tensor(at, map, corner, nullptr, counter); });
}
inline void copy_pixels(uint32_t address, const TensorMap& map, int channel, int x, int y, int image, int dx, int dy,
                        uint32_t barrier) {
  const int corner[] = {channel, x, y, image};
  const int shift[] = {static_cast<uint16_t>(dx), static_cast<uint16_t>(dy)};
  emulator::machine->copy_tensor(address, map, corner, shift, barrier);
}

inline void send(uint32_t address, const float* values, uint32_t barrier) {
  emulator::Cell cell;
  memcpy(&cell, values, sizeof(cell));
  emulator::machine->transfer(address, &cell, sizeof(cell), barrier);
}

#endif

}  // namespace tensorweld
