// What a kernel that was compiled for the host and the emulated GPU know of each other.
// Every kernel includes this, so it includes nothing.
#pragma once

namespace tensorweld::emulator {

enum class Element : unsigned char { Half, BFloat16, Tf32, Int8, Float8 };

/// What the emulated driver puts in the 128 bytes of a tensor map.
struct alignas(64) TensorDescription {
  const char* data;
  long long shape[4], strides[3];
  int box[4];
  int swizzle;
  bool has_window;
  int lower[2], upper[2], window_strides[2];
};
static_assert(sizeof(TensorDescription) == 128);

/// The hardware, as the running thread sees it. `hardware.cuh` describes the functions.
class Machine {
 public:
  int thread = 0;
  int block[3] = {};
  char* shared_memory = nullptr;

  /// Ends the launch with an error.
  [[noreturn]] virtual void fail_misaligned(const char* file, unsigned line, const void* address, int alignment) = 0;

  virtual void sync_block() = 0;
  virtual void sync_warp() = 0;
  virtual unsigned shuffle(unsigned bits, int lane) = 0;
  virtual bool any_in_warp(bool condition) = 0;
  virtual void wait_for_dependencies() = 0;

  virtual unsigned shared_address(const void* pointer) = 0;
  virtual void copy_async(unsigned address, const void* source, bool valid) = 0;
  virtual void commit_copies() = 0;
  virtual void wait_for_copies(int pending) = 0;

  virtual void load_matrices(unsigned* matrices, unsigned address, bool transposed) = 0;
  /// The sums `d` are int32 for Int8, and otherwise floats.
  virtual void mma(Element element, void* d, const unsigned* a, unsigned b0, unsigned b1) = 0;

  virtual void cluster_arrive() = 0;
  virtual void cluster_wait() = 0;
  virtual unsigned address_in_block(unsigned address, int rank) = 0;
  virtual void barrier_init(unsigned barrier, int arrivals) = 0;
  /// The barrier may be in any block of the cluster.
  virtual void barrier_arrive(unsigned barrier, int expected_bytes) = 0;
  virtual void barrier_wait(unsigned barrier, int parity) = 0;
  /// Starts a copy into any block of the cluster, whose bytes count on a barrier of that block.
  virtual void transfer(unsigned address, const void* source, int bytes, unsigned barrier) = 0;
  /// `shift` is the place within a window, or null for a plain box.
  virtual void copy_tensor(unsigned address, const TensorDescription& tensor, const int* corner, const int* shift,
                           unsigned barrier) = 0;

  virtual void wgmma_begin() = 0;
  /// If `a` is null, `a_descriptor` describes it.
  virtual void wgmma(Element element, int columns, bool transposed, void* d, const unsigned* a,
                     unsigned long long a_descriptor, unsigned long long b, bool add) = 0;
  virtual void wgmma_commit() = 0;
  virtual void wgmma_wait(int pending) = 0;

 protected:
  ~Machine() = default;
};

/// A compiled kernel exports one of these as `tensorweld_kernel`.
struct HostKernel {
  const char* name;
  int capability;
  bool is_ptx;
  int most_threads;
  const int* parameter_words;  ///< Ends in 0.
  Machine** machine;           ///< Set before a thread runs on, since two launches of one kernel can overlap.
  void (*run)(const unsigned long long* arguments);
};

/// A "cubin" is this, the length of a shared object as 8 bytes, and the shared object.
inline constexpr char kBinaryMagic[8] = "TWEMUL";

}  // namespace tensorweld::emulator
