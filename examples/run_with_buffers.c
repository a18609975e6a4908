/* Streams frames through a model from C, in the caller's own buffers. The model has one input and one output,
 * with fixed shapes. Frames are raw bytes, on standard input and standard output.
 *
 *   run_with_buffers MODEL < frames.bin > results.bin */
#include <marquet/marquet.h>
#include <stdio.h>
#include <stdlib.h>

static void fail(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(marquet_status status) {
  if (status != MARQUET_OK) fail(marquet_last_error());
}

typedef struct {
  void* data;
  size_t bytes;
  marquet_tensors* list;
} Buffer;

static Buffer buffer_for(const marquet_tensor_info* info) {
  Buffer buffer = {.bytes = marquet_dtype_size(info->dtype)};
  for (int axis = 0; axis < info->rank; ++axis) {
    if (info->shape[axis] <= 0 || __builtin_mul_overflow(buffer.bytes, info->shape[axis], &buffer.bytes)) {
      fail("this example needs fixed shapes");
    }
  }
  buffer.data = malloc(buffer.bytes);
  const marquet_tensor tensor = {.name = info->name,
                                 .dtype = info->dtype,
                                 .rank = info->rank,
                                 .shape = info->shape,
                                 .data = buffer.data};
  check(marquet_tensors_create(&buffer.list));
  check(marquet_tensors_set(buffer.list, &tensor));
  return buffer;
}

int main(int argc, char** argv) {
  if (argc != 2) fail("usage: run_with_buffers MODEL < frames.bin > results.bin");
  marquet_model* model = NULL;
  check(marquet_model_load(argv[1], NULL, &model));

  marquet_tensor_info info;
  check(marquet_model_input(model, 0, &info));
  const Buffer input = buffer_for(&info);
  check(marquet_model_output(model, 0, &info));
  const Buffer output = buffer_for(&info);

  size_t bytes = 0;
  while ((bytes = fread(input.data, 1, input.bytes, stdin)) == input.bytes) {
    check(marquet_model_run_into(model, input.list, output.list));
    fwrite(output.data, 1, output.bytes, stdout);
  }
  if (bytes != 0) fail("the last frame is cut off");

  marquet_tensors_free(input.list);
  marquet_tensors_free(output.list);
  marquet_model_free(model);
  free(input.data);
  free(output.data);
  return 0;
}
