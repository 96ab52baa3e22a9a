// Every instruction that plain C++ cannot express, but for those of wgmma.cuh. The tests run kernels on the host by
// replacing these two files.
//
// Shared memory is always dynamic. An `address` in it is a 32-bit offset.
#pragma once

#include "ir/scalar_types.h"

#define TW_CAPABILITY (__CUDA_ARCH__ / 10)
#define TW_BY_VALUE const __grid_constant__
#define TW_KERNEL(threads, resident_blocks) extern "C" __global__ __launch_bounds__(threads, resident_blocks) void
/// Not inlined, so that none of its loads can move to before the call.
#define TW_CALLED __device__ __noinline__

namespace tensorweld {

// Threads

TW_INLINE int thread_index() { return threadIdx.x & 1023; }  // The mask tells the compiler that it is not negative.
TW_INLINE int block_x() { return blockIdx.x; }

TW_INLINE void sync_block() { __syncthreads(); }
TW_INLINE void sync_warp() { __syncwarp(); }
TW_INLINE uint32_t shuffle_bits(uint32_t bits, int lane) { return __shfl_sync(~0U, bits, lane); }
TW_INLINE uint32_t shuffle_xor_bits(uint32_t bits, int mask) { return __shfl_xor_sync(~0U, bits, mask); }
TW_INLINE bool any_in_warp(bool condition) { return __any_sync(~0U, condition); }
/// A bit for each lane.
TW_INLINE uint32_t lanes_where(bool condition) { return __ballot_sync(~0U, condition); }

/// Lets the next kernel start.
TW_INLINE void launch_dependents() {
#if TW_CAPABILITY >= 90
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
/// Waits until the kernel before has ended and its writes are visible.
TW_INLINE void wait_for_dependencies() {
#if TW_CAPABILITY >= 90
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Arithmetic

TW_INLINE int count_bits(uint32_t bits) { return __popc(bits); }
/// Rounds once.
TW_INLINE float multiply_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }
TW_INLINE float exp2_fast(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
TW_INLINE float reciprocal_fast(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
/// Rounds two floats to the 16-bit type T.
template <class T>
TW_INLINE uint32_t pack_pair(float low, float high) {
#if TW_CAPABILITY >= 80
  uint32_t pair;
  if constexpr (kIsSame<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  }
  return pair;
#else
  return convert<T>(low).bits | uint32_t{convert<T>(high).bits} << 16;
#endif
}

// Global memory

/// Loads 16 bytes of weights past L1. `kReadOnce` also makes them the first to leave L2.
template <bool kReadOnce>
TW_INLINE void load_weights(uint32_t (&words)[4], const void* source) {
#if TW_CAPABILITY >= 80
  if constexpr (kReadOnce) {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.b32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(source), "l"(policy));
    return;
  }
#endif
  asm volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(source));
}
TW_INLINE void add_atomically(float* target, float value) { atomicAdd(target, value); }
/// These give the value that was there. The first also takes shared memory.
TW_INLINE uint32_t increase(uint32_t* counter, uint32_t by) { return atomicAdd(counter, by); }
TW_INLINE uint32_t compare_and_swap(uint32_t* word, uint32_t expected, uint32_t desired) {
  return atomicCAS(word, expected, desired);
}
TW_INLINE uint64_t compare_and_swap(uint64_t* word, uint64_t expected, uint64_t desired) {
  return atomicCAS(word, expected, desired);
}

// Shared memory

/// Aligned to 1024 bytes.
TW_INLINE char* shared_memory() {
  extern __shared__ __align__(1024) char memory[];
  return memory;
}
TW_INLINE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Starts to copy 16 bytes, or to write zeros without reading `source` unless `valid`.
TW_INLINE void copy_async(uint32_t address, const void* source, bool valid) {
#if TW_CAPABILITY >= 80
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source), "r"(valid ? 16 : 0)
               : "memory");
#else
  *static_cast<uint4*>(__cvta_shared_to_generic(address)) = valid ? *static_cast<const uint4*>(source) : uint4{};
#endif
}
TW_INLINE void commit_copies() {
#if TW_CAPABILITY >= 80
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}
/// Waits for all but the last `kPending` groups that this thread committed.
template <int kPending>
TW_INLINE void wait_for_copies() {
#if TW_CAPABILITY >= 80
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}
/// Lets wgmma see what this thread has written to shared memory, once the block has synchronised.
TW_INLINE void publish_to_tensor_cores() {
#if TW_CAPABILITY == 90
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

#if TW_CAPABILITY >= 75

// Warp-wide matrix instructions

/// Four 8x8 matrices of 16-bit values. Lane `8 i + r` gives the address of row `r` of matrix `i`.
template <bool kTransposed>
TW_INLINE void load_matrices(uint32_t* matrices, uint32_t address) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                 : "r"(address)
                 : "memory");
  }
}

#if TW_CAPABILITY >= 80
/// The bits of the nearest value that TF32 has.
TW_INLINE uint32_t round_to_tf32(float x) {
  uint32_t bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}
#endif

/// d[0..3] += a[0..3] b, in the fragments of 16 rows, 8 columns and 32 bytes of depth. A `float` stands for TF32.
template <class T, class Sum>
TW_INLINE void mma(Sum* d, const uint32_t* a, uint32_t b0, uint32_t b1) {
#if TW_CAPABILITY >= 80
#define TW_MMA(shape_and_types, sum)                                                                              \
  asm("mma.sync.aligned.m16n8" shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : sum(d[0]), sum(d[1]), sum(d[2]), sum(d[3])                                                                \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kIsSame<T, Half>) {
    TW_MMA("k16.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (kIsSame<T, BFloat16>) {
    TW_MMA("k16.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (kIsSame<T, float>) {
    TW_MMA("k8.row.col.f32.tf32.tf32.f32", "+f");
  } else if constexpr (kIsSame<T, int8_t>) {
    TW_MMA("k32.row.col.s32.s8.s8.s32", "+r");
  } else {
    TW_MMA("k32.row.col.f32.e4m3.e4m3.f32", "+f");
  }
#else
  static_assert(kIsSame<T, Half>);
#pragma unroll
  for (int part = 0; part < 2; ++part) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[2 * part]), "r"(a[2 * part + 1]), "r"(part == 0 ? b0 : b1));
  }
#endif
}

#endif
#if TW_CAPABILITY == 90

// Hopper: clusters and the barriers that count bytes

TW_INLINE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
TW_INLINE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
/// The same place in the shared memory of the cluster's block `rank`.
TW_INLINE uint32_t address_in_block(uint32_t address, int rank) {
  uint32_t mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}

/// True in one lane of a converged warp. The compiler then keeps that lane's work in uniform registers.
TW_INLINE bool elect_one_lane() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

TW_INLINE void barrier_init(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
/// Makes initialised barriers visible to the copy engine and to the cluster.
TW_INLINE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
TW_INLINE void barrier_arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
/// At a barrier of any block of the cluster, from address_in_block.
TW_INLINE void barrier_arrive_in_cluster(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}
/// Arrives, and holds the phase open until `bytes` have come.
TW_INLINE void barrier_expect(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
TW_INLINE void barrier_wait(uint32_t barrier, int parity) {
  asm volatile(
      "{ .reg .pred done;\n"
      "retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra retry; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

/// Where a copy goes: to this block alone, or to the same address and barrier in `kCount` blocks of the cluster.
template <int kCount>
struct Blocks {
  int first = 0;

  TW_INLINE uint16_t mask() const { return static_cast<uint16_t>(((1 << kCount) - 1) << first); }
};

#define TW_COPY(kind, qualifiers) "cp.async.bulk" kind ".shared::cluster.global" qualifiers
#define TW_COUNTED ".mbarrier::complete_tx::bytes"
#define TW_SHARED_OUT TW_COUNTED ".multicast::cluster"

/// Starts to copy a multiple of 16 bytes, which count on `barrier`. `kReadOnce` makes them the first to leave L2.
template <bool kReadOnce, int kCount = 1>
TW_INLINE void copy_bulk(uint32_t address, const void* source, int bytes, uint32_t barrier, Blocks<kCount> to = {}) {
  uint64_t policy;
  if constexpr (kReadOnce) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  }
#define TW_BULK(qualifiers, blocks)                                                                          \
  asm volatile(TW_COPY("", qualifiers) ".L2::cache_hint [%0], [%1], %2, [%3]" blocks ", %4;" ::"r"(address), \
               "l"(source), "r"(bytes), "r"(barrier), "l"(policy), "h"(to.mask())                            \
               : "memory")
  if constexpr (kCount == 1) {
    TW_BULK(TW_COUNTED, "");
  } else {
    TW_BULK(TW_SHARED_OUT, ", %5");
  }
}
/// The driver's description of a strided tensor of rank 4, and of the box that one copy takes from it.
struct alignas(64) TensorMap {
  uint64_t opaque[16];
};
TW_INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }
/// Starts to copy a box, with zeros for what lies outside the tensor. The first coordinate is the contiguous one.
template <int kCount = 1>
TW_INLINE void copy_box(uint32_t address, const TensorMap& map, int x, int y, int z, int w, uint32_t barrier,
                        Blocks<kCount> to = {}) {
#define TW_BOX(qualifiers, blocks)                                                                                \
  asm volatile(TW_COPY(".tensor.4d", qualifiers) " [%0], [%1, {%2, %3, %4, %5}], [%6]" blocks ";" ::"r"(address), \
               "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(barrier), "h"(to.mask())                            \
               : "memory")
  if constexpr (kCount == 1) {
    TW_BOX(TW_COUNTED, "");
  } else {
    TW_BOX(TW_SHARED_OUT, ", %7");
  }
}
/// The same from an image, for consecutive positions of a window: of each, the pixel at (dx, dy) from its corner.
TW_INLINE void copy_pixels(uint32_t address, const TensorMap& map, int channel, int x, int y, int image, int dx, int dy,
                           uint32_t barrier) {
  asm volatile(
      TW_COPY(".tensor.4d", ".im2col" TW_COUNTED) " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(address),
      "l"(&map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(barrier), "h"(static_cast<uint16_t>(dx)),
      "h"(static_cast<uint16_t>(dy))
      : "memory");
}

/// Stores 16 bytes in a block of the cluster and counts them on its barrier. Both come from address_in_block.
TW_INLINE void send(uint32_t address, const float* values, uint32_t barrier) {
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(address),
      "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]), "r"(barrier)
      : "memory");
}

#endif

}  // namespace tensorweld
