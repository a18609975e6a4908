// The sample backend: float32 Add, in memory of its own. Copy this folder to start a backend.

#include <marquet/backend.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static const marquet_host* host;

static marquet_error* out_of_memory(void) { return host->error(MARQUET_FAULT_LIMIT, "out of memory"); }

// ---- Memory. As on a device, a buffer is a handle that the host must map, and there is only so much. ----

enum { kAlignment = 64 };

typedef struct {
  int64_t capacity;
  _Atomic int64_t used;
} Manager;

typedef struct {
  int64_t bytes;
  char* data;
} Buffer;

static marquet_error* allocate(void* self, int64_t bytes, void** result) {
  Manager* manager = self;
  if (atomic_fetch_add(&manager->used, bytes) > manager->capacity - bytes) {
    manager->used -= bytes;
    return host->error(MARQUET_FAULT_LIMIT, "%lld more bytes would pass its capacity of %lld",
                       (long long)bytes, (long long)manager->capacity);
  }
  Buffer* buffer = malloc(sizeof *buffer);
  char* data = aligned_alloc(kAlignment, (bytes + kAlignment - 1) / kAlignment * kAlignment);
  if (buffer == NULL || data == NULL) {
    free(buffer);
    free(data);
    manager->used -= bytes;
    return out_of_memory();
  }
  *buffer = (Buffer){bytes, data};
  *result = buffer;
  return NULL;
}

static void release(void* self, void* handle) {
  Manager* manager = self;
  Buffer* buffer = handle;
  manager->used -= buffer->bytes;
  free(buffer->data);
  free(buffer);
}

static void* pointer_to(marquet_address address) { return ((Buffer*)address.buffer)->data + address.offset; }

static marquet_error* map(void* self, marquet_address address, int64_t bytes, int32_t writing,
                          void** mapped) {
  (void)self, (void)bytes, (void)writing;
  *mapped = pointer_to(address);
  return NULL;
}

static marquet_error* unmap(void* self, marquet_address address, void* mapped) {
  (void)self, (void)address, (void)mapped;
  return NULL;
}

// ---- The kernel. It takes any strides, so it works on views. ----

typedef struct {
  int64_t rank;
  int64_t shape[MARQUET_MAX_RANK];
  // Per input: its rank, and a bit for each of its axes that is broadcast.
  int64_t input_ranks[2];
  uint32_t repeated[2];
  int64_t strides[3][MARQUET_MAX_RANK];  // Of both inputs and the output, on the output's axes.
} Add;

static marquet_error* bind_add(void* self, const int64_t* const* inputs, const int64_t* const* outputs) {
  Add* add = self;
  for (int i = 0; i < 2; ++i) {
    int64_t* last_axes = add->strides[i] + add->rank - add->input_ranks[i];
    for (int axis = 0; axis < add->input_ranks[i]; ++axis)
      last_axes[axis] = add->repeated[i] >> axis & 1 ? 0 : inputs[i][axis];
  }
  memcpy(add->strides[2], outputs[0], add->rank * sizeof(int64_t));
  return NULL;
}

static void add_from_axis(const Add* add, int axis, const float* a, const float* b, float* sum) {
  if (axis == add->rank) {
    *sum = *a + *b;
    return;
  }
  for (int64_t i = 0; i < add->shape[axis]; ++i) {
    add_from_axis(add, axis + 1, a + i * add->strides[0][axis], b + i * add->strides[1][axis],
                  sum + i * add->strides[2][axis]);
  }
}

static marquet_error* run_add(void* self, const marquet_frame* frame) {
  add_from_axis(self, 0, pointer_to(frame->inputs[0]), pointer_to(frame->inputs[1]),
                pointer_to(frame->outputs[0]));
  return NULL;
}

// ---- The backend. ----

typedef struct {
  Manager manager;
  marquet_memory_kind kind;
  const marquet_memory_kind* kinds[1];
  marquet_backend table;
} Sample;

static int is_float32(const marquet_value* value) { return value->dtype == MARQUET_ELEMENT_FLOAT32; }

static marquet_error* supports(void* self, const marquet_node* node) {
  (void)self;
  if (strcmp(node->op, "Add") != 0) return host->error(MARQUET_FAULT_UNSUPPORTED, "only Add is supported");
  if (node->version != 1) return host->error(MARQUET_FAULT_UNSUPPORTED, "only version 1 of Add is supported");
  if (!is_float32(node->inputs[0]) || !is_float32(node->inputs[1]) || !is_float32(node->outputs[0]))
    return host->error(MARQUET_FAULT_UNSUPPORTED, "only float32 is supported");
  return NULL;
}

static marquet_error* lower_add(const marquet_node* node, marquet_lowering* lowering) {
  const marquet_value* sum = node->outputs[0];
  Add* add = calloc(1, sizeof *add);
  if (add == NULL) return out_of_memory();
  add->rank = sum->rank;
  for (int axis = 0; axis < sum->rank; ++axis) add->shape[axis] = sum->shape[axis];

  marquet_operand inputs[2];
  for (int i = 0; i < 2; ++i) {
    const marquet_value* input = node->inputs[i];
    add->input_ranks[i] = input->rank;
    for (int axis = 0; axis < input->rank; ++axis) add->repeated[i] |= (input->shape[axis] == 1) << axis;
    inputs[i] = (marquet_operand){.size = sizeof inputs[i], .value = input, .strided = MARQUET_ALL_AXES};
  }
  const marquet_in_place in_place[] = {{0, 0}, {1, 0}};
  const marquet_operand output = {.size = sizeof output, .value = sum, .strided = MARQUET_ALL_AXES};
  const marquet_kernel kernel = {
      .size = sizeof kernel, .self = add, .bind = bind_add, .run = run_add, .destroy = free};
  const marquet_step step = {.size = sizeof step,
                             .name = "sample_add",
                             .node_count = 1,
                             .nodes = &node,
                             .input_count = 2,
                             .inputs = inputs,
                             .output_count = 1,
                             .outputs = &output,
                             .in_place_count = 2,
                             .in_place = in_place,
                             .kernel = &kernel};
  host->add_step(lowering, &step);
  return NULL;
}

static marquet_error* lower(void* self, const marquet_partition* partition, marquet_lowering* lowering) {
  (void)self;
  marquet_error* error = NULL;
  for (int64_t i = 0; error == NULL && i < partition->node_count; ++i)
    error = lower_add(partition->nodes[i], lowering);
  return error;
}

// The one option is `capacity`: the most bytes that its buffers may hold at once.
static marquet_error* read_options(const marquet_settings* settings, int64_t* capacity) {
  for (int64_t i = 0; i < settings->option_count; ++i) {
    const char* name = settings->option_names[i];
    const char* value = settings->option_values[i];
    if (strcmp(name, "capacity") != 0)
      return host->error(MARQUET_FAULT_INVALID_INPUT, "there is no option \"%s\", only \"capacity\"", name);
    char* end = NULL;
    *capacity = strtoll(value, &end, 10);
    if (end == value || *end != 0 || *capacity < 0)
      return host->error(MARQUET_FAULT_INVALID_INPUT, "capacity must be a number of bytes, not \"%s\"",
                         value);
  }
  return NULL;
}

static marquet_error* create(const marquet_settings* settings, const marquet_backend** backend) {
  int64_t capacity = INT64_MAX;
  marquet_error* error = read_options(settings, &capacity);
  if (error != NULL) return error;
  Sample* sample = calloc(1, sizeof *sample);
  if (sample == NULL) return out_of_memory();
  sample->manager.capacity = capacity;
  sample->kind = (marquet_memory_kind){.size = sizeof sample->kind,
                                       .id = "sample",
                                       .self = &sample->manager,
                                       .flags = MARQUET_MEMORY_VIEWS | MARQUET_MEMORY_IN_PLACE,
                                       .alignment = kAlignment,
                                       .allocate = allocate,
                                       .release = release,
                                       .map = map,
                                       .unmap = unmap};
  sample->kinds[0] = &sample->kind;
  sample->table = (marquet_backend){.size = sizeof sample->table,
                                    .self = sample,
                                    .destroy = free,
                                    .memory_kind_count = 1,
                                    .memory_kinds = sample->kinds,
                                    .supports = supports,
                                    .lower = lower};
  *backend = &sample->table;
  return NULL;
}

const marquet_plugin* marquet_plugin_entry(const marquet_host* given) {
  static const marquet_plugin plugin = {
      .size = sizeof plugin, .abi = MARQUET_PLUGIN_ABI, .name = "sample", .create = create};
  host = given;
  return &plugin;
}
