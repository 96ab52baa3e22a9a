/* The C interface of libtensorweld and libtensorweld_runtime. Within one TENSORWELD_ABI_VERSION it only grows.
 *
 * A function that can fail gives a tensorweld_status, and tensorweld_last_error then has the cause. Any number of
 * threads may call one engine at once. Text and paths are UTF-8. */
#ifndef TENSORWELD_C_API_H
#define TENSORWELD_C_API_H

#include <stddef.h>
#include <stdint.h>

#include "tensorweld/export.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TENSORWELD_ABI_VERSION 1
/* The largest size of an axis that has no bound. */
#define TENSORWELD_UNBOUNDED INT64_MAX

typedef int32_t tensorweld_status;
enum {
  TENSORWELD_OK = 0,
  TENSORWELD_ERROR = 1,
  TENSORWELD_OUTPUT_TOO_SMALL = 2 /* That output's `shape` has been set. */
};

/* The numbers are those of ONNX. */
typedef int32_t tensorweld_dtype;
enum {
  TENSORWELD_FLOAT32 = 1,
  TENSORWELD_UINT8 = 2,
  TENSORWELD_INT8 = 3,
  TENSORWELD_UINT16 = 4,
  TENSORWELD_INT16 = 5,
  TENSORWELD_INT32 = 6,
  TENSORWELD_INT64 = 7,
  TENSORWELD_BOOL = 9,
  TENSORWELD_FLOAT16 = 10,
  TENSORWELD_FLOAT64 = 11,
  TENSORWELD_UINT32 = 12,
  TENSORWELD_UINT64 = 13,
  TENSORWELD_BFLOAT16 = 16
};

typedef int32_t tensorweld_memory;
enum {
  TENSORWELD_HOST = 0,   /* Copied, and the call waits. */
  TENSORWELD_PINNED = 1, /* Page-locked host memory: copied in the stream's order. */
  TENSORWELD_DEVICE = 2  /* On the engine's GPU. */
};

typedef struct tensorweld_engine tensorweld_engine;

/* Start from `tensorweld_options options = {sizeof options};`. Zero is every other field's default. */
typedef struct tensorweld_options {
  size_t size;
  const char* backend; /* "auto", "cuda", "cpu", ... */
  const char* device;  /* "cpu", "cuda" or "cuda:1" */
  void* context;       /* A CUcontext of that device, which must outlive the engine. */
} tensorweld_options;

/* An input or an output. It and its arrays, which have `rank` entries, last as long as the engine. */
typedef struct tensorweld_tensor_info {
  const char* name;
  tensorweld_dtype dtype;
  int32_t rank;
  const int64_t* min_shape;
  const int64_t* typical_shape;
  const int64_t* max_shape;
  const char* const* axis_names; /* "224", "batch" or "2*batch + 1" */
  const int32_t* order;          /* The layout that needs no copy: the axes in memory, outermost first. */
  int64_t max_bytes;             /* Or TENSORWELD_UNBOUNDED. */
  int32_t updated;               /* An input that a call writes to. */
  int32_t depends_on_data;       /* An output whose shape the shapes of the inputs do not tell. */
} tensorweld_tensor_info;

typedef struct tensorweld_input {
  const void* data;
  tensorweld_memory memory;
  tensorweld_dtype dtype;
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides; /* In elements. Null means dense and row-major. */
} tensorweld_input;

typedef struct tensorweld_output {
  void* data;
  tensorweld_memory memory;
  size_t capacity;        /* The bytes at `data`. */
  int64_t* shape;         /* Null, or room for the output's rank: a call writes the actual sizes before it returns. */
  const int64_t* strides; /* In elements, none negative. Null means dense and row-major. */
} tensorweld_output;

/* The library's TENSORWELD_ABI_VERSION, and its release as in "0.1.0". */
TENSORWELD_API int32_t tensorweld_abi_version(void);
TENSORWELD_API const char* tensorweld_version(void);
/* The cause of this thread's last failure. It lasts until the next one. */
TENSORWELD_API const char* tensorweld_last_error(void);

/* Opens a .weld file. `options` may be null. */
TENSORWELD_API tensorweld_status tensorweld_load(const char* path, const tensorweld_options* options,
                                                 tensorweld_engine** engine);
/* Compiles a model file with the shapes that it declares. Only libtensorweld has this function. */
TENSORWELD_API tensorweld_status tensorweld_compile(const char* path, const tensorweld_options* options,
                                                    tensorweld_engine** engine);
TENSORWELD_API tensorweld_status tensorweld_save(const tensorweld_engine* engine, const char* path);
/* Waits for the engine's calls. Null is ignored. */
TENSORWELD_API void tensorweld_destroy(tensorweld_engine* engine);

TENSORWELD_API size_t tensorweld_input_count(const tensorweld_engine* engine);
TENSORWELD_API size_t tensorweld_output_count(const tensorweld_engine* engine);
/* Null past the end. */
TENSORWELD_API const tensorweld_tensor_info* tensorweld_input_info(const tensorweld_engine* engine, size_t index);
TENSORWELD_API const tensorweld_tensor_info* tensorweld_output_info(const tensorweld_engine* engine, size_t index);
/* "cpu" or "cuda:0", and what runs where and why. Both last as long as the engine. */
TENSORWELD_API const char* tensorweld_device(const tensorweld_engine* engine);
TENSORWELD_API const char* tensorweld_report(const tensorweld_engine* engine);

/* Sets each output's `capacity` and `shape` for inputs of these shapes, and reads no data. Where a size depends on
 * data it is the largest possible, and the capacity is SIZE_MAX if there is no bound. */
TENSORWELD_API tensorweld_status tensorweld_output_sizes(const tensorweld_engine* engine,
                                                         const tensorweld_input* inputs, size_t input_count,
                                                         tensorweld_output* outputs, size_t output_count);
/* Queues a call on `stream`, a CUstream or cudaStream_t. Addresses may change from call to call. */
TENSORWELD_API tensorweld_status tensorweld_run(tensorweld_engine* engine, const tensorweld_input* inputs,
                                                size_t input_count, const tensorweld_output* outputs,
                                                size_t output_count, void* stream);
/* Makes a call on zeros of these shapes, so that the first real one on `stream` is quick. It reads no data. */
TENSORWELD_API tensorweld_status tensorweld_warm_up(tensorweld_engine* engine, const tensorweld_input* inputs,
                                                    size_t input_count, void* stream);
/* Waits for all calls, and fails with what the GPU found wrong, such as an index out of range. */
TENSORWELD_API tensorweld_status tensorweld_synchronize(tensorweld_engine* engine);
/* Puts the model's state, such as a cache, back to what the file has. */
TENSORWELD_API tensorweld_status tensorweld_reset_state(tensorweld_engine* engine);

#ifdef __cplusplus
}
#endif

#endif
