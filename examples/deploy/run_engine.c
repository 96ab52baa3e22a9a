/* Runs an engine file that has one float32 input and one float32 output, with the slim runtime, on the values 1,
 * 2, 3... Usage: run_engine MODEL.weld */
#include <stdio.h>
#include <stdlib.h>
#include <tensorweld/c_api.h>

static void check(tensorweld_status status) {
  if (status == TENSORWELD_OK) return;
  fprintf(stderr, "%s\n", tensorweld_last_error());
  exit(1);
}

static size_t element_count(const int64_t* shape, int32_t rank) {
  size_t count = 1;
  for (int32_t axis = 0; axis < rank; ++axis) count *= (size_t)shape[axis];
  return count;
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "Usage: run_engine MODEL.weld\n");
    return 2;
  }
  tensorweld_engine* engine = NULL;
  check(tensorweld_load(argv[1], NULL, &engine));
  const tensorweld_tensor_info* in = tensorweld_input_info(engine, 0);
  const tensorweld_tensor_info* out = tensorweld_output_info(engine, 0);
  if (in == NULL || out == NULL || out->dtype != TENSORWELD_FLOAT32) {
    fprintf(stderr, "expected a model with an input and a float32 output\n");
    return 1;
  }

  const size_t count = element_count(in->typical_shape, in->rank);
  float* values = malloc(count * sizeof(float));
  for (size_t i = 0; i < count; ++i) values[i] = (float)(i + 1);
  /* For memory from cudaMalloc, say TENSORWELD_DEVICE and pass a stream. The call then only queues the work. */
  const tensorweld_input input = {values, TENSORWELD_HOST, TENSORWELD_FLOAT32, in->rank, in->typical_shape, NULL};

  tensorweld_output output = {NULL, TENSORWELD_HOST, 0, calloc((size_t)out->rank + 1, sizeof(int64_t)), NULL};
  check(tensorweld_output_sizes(engine, &input, 1, &output, 1));
  float* results = output.data = malloc(output.capacity);
  check(tensorweld_run(engine, &input, 1, &output, 1, NULL));

  printf("%s on %s:", out->name, tensorweld_device(engine));
  for (size_t i = 0; i < element_count(output.shape, out->rank); ++i) printf(" %g", results[i]);
  printf("\n");

  free(results);
  free(output.shape);
  free(values);
  tensorweld_destroy(engine);
  return 0;
}
