// A plugin with a real device's limits, and with the bug that its option `bug` names.
// It runs Add on int8 tensors of one shape, two in a row in one step. Their first size must be 1, which it
// notices only as it lowers, and their last a multiple of 8. It imports descriptors, and the host can map its
// memory unless the option `maps` is 0.

#include <marquet/backend.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const marquet_host* host;
static char bug[32];
#define BUG(name) (strcmp(bug, name) == 0)

// As on a device, the bytes round a buffer are there, so that nothing but the check notices a stray access.
enum { kMargin = 64 };

typedef struct {
  int8_t *start, *data;
  size_t mapped;  // 0 for the device's own memory.
} Buffer;

static marquet_error* allocate(void* self, int64_t bytes, void** result) {
  (void)self;
  int8_t* start = calloc(bytes + 2 * kMargin, 1);
  *(Buffer*)(*result = malloc(sizeof(Buffer))) = (Buffer){.start = start, .data = start + kMargin};
  return NULL;
}

static marquet_error* import_buffer(void* self, const marquet_shared_memory* memory, void** result) {
  (void)self;
  const size_t bytes = memory->offset + memory->bytes;
  int8_t* start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory->descriptor, 0);
  const int64_t offset = BUG("rounds_offset") ? memory->offset / 4096 * 4096 : memory->offset;
  *(Buffer*)(*result = malloc(sizeof(Buffer))) =
      (Buffer){.start = start, .data = start + offset, .mapped = bytes};
  return NULL;
}

static void release(void* self, void* handle) {
  (void)self;
  Buffer* buffer = handle;
  if (buffer->mapped == 0) free(buffer->start);
  if (buffer->mapped > 0 && !BUG("keeps_mappings")) munmap(buffer->start, buffer->mapped);
  free(buffer);
}

static int8_t* at(marquet_address address) { return ((Buffer*)address.buffer)->data + address.offset; }

static marquet_error* map(void* self, marquet_address address, int64_t bytes, int32_t writing,
                          void** mapped) {
  (void)self;
  *mapped = at(address);
  if (BUG("map_discards") && writing) memset(*mapped, 0, bytes);
  return NULL;
}
static marquet_error* unmap(void* self, marquet_address address, void* mapped) {
  (void)self, (void)address, (void)mapped;
  return NULL;
}

typedef struct {
  double scale;
  int zero;
} Scale;

// The scales are those of the first input, and then of each Add's other input and result.
typedef struct {
  int64_t count, rank;
  int additions, is_guilty;
  Scale scales[5];
} Kernel;

static Scale scale_of(const marquet_value* value) {
  return (Scale){value->quantization->scales[0], value->quantization->zero_points[0]};
}

static int add(const Scale* scales, int a, int b, double nudge) {
  const double real = (a - scales[0].zero) * scales[0].scale + (b - scales[1].zero) * scales[1].scale;
  const double steps = real / scales[2].scale + nudge;
  return (int)fmax(-128, fmin(127, (BUG("truncates") ? trunc(steps) : rint(steps)) + scales[2].zero));
}

static marquet_error* run(void* self, const marquet_frame* frame) {
  const Kernel* kernel = self;
  if (BUG("crashes") && kernel->rank == 5) raise(SIGSEGV);
  if (BUG("exits") && kernel->rank == 5) exit(0);
  while (BUG("hangs") && kernel->rank == 5) pause();
  if (BUG("gives_up"))
    return host->error(MARQUET_FAULT_BACKEND | MARQUET_FAULT_TRY_OTHERS, "a fuse has blown");
  if (BUG("chatters")) puts("all is well");
  int8_t* y = at(frame->outputs[0]);
  for (int64_t i = 0; i < kernel->count; ++i) {
    // Ties aside, this is as good a way to round as any, but it often gives another step.
    const double nudge = BUG("dithers") ? (i % 2 ? 0.3 : -0.3) : 0;
    int sum = add(kernel->scales, at(frame->inputs[0])[i], at(frame->inputs[1])[i], nudge);
    if (kernel->additions == 2)
      sum = BUG("fuses_badly") ? sum : add(kernel->scales + 2, sum, at(frame->inputs[2])[i], nudge);
    y[i] = (int8_t)(BUG("gross") && kernel->is_guilty ? sum / 2 : sum);
  }
  if (BUG("overruns")) y[kernel->count] = 0;
  if (BUG("underruns")) y[-1] = 0;
  if (BUG("writes_input")) at(frame->inputs[1])[0] = 0;
  if (BUG("reads_past")) y[0] = (int8_t)(y[0] ^ (at(frame->inputs[0])[kernel->count] < 0));
  if (BUG("reads_scratch")) y[0] = (int8_t)(y[0] ^ (at(frame->scratch)[0] < 0));
  return NULL;
}

static int takes(const marquet_value* value, const marquet_value* like) {
  return value->dtype == MARQUET_ELEMENT_INT8 && value->quantization != NULL &&
         (value->quantization->count == 1 || BUG("takes_many_scales")) && value->rank > 0 &&
         value->rank == like->rank && memcmp(value->shape, like->shape, like->rank * sizeof(int64_t)) == 0 &&
         value->shape[value->rank - 1] % 8 == 0;
}

static marquet_error* supports(void* self, const marquet_node* node) {
  (void)self;
  const marquet_value* y = node->outputs[0];
  if (strcmp(node->op, "Add") == 0 && takes(y, y) && takes(node->inputs[0], y) && takes(node->inputs[1], y))
    return NULL;
  return host->error(MARQUET_FAULT_UNSUPPORTED,
                     "the device only adds int8 tensors of one shape, in rows of 8");
}

static void lower_add(const marquet_node* node, marquet_lowering* lowering) {
  const marquet_value* y = node->outputs[0];
  Kernel* own = malloc(sizeof *own);
  *own = (Kernel){.count = 1,
                  .rank = y->rank,
                  .additions = 1,
                  .is_guilty = strstr(node->name, "guilty") != NULL,
                  .scales = {scale_of(node->inputs[0]), scale_of(node->inputs[1]), scale_of(y)}};
  for (int axis = 0; axis < y->rank; ++axis) own->count *= y->shape[axis];
  static Scale first_scale;
  if (BUG("remembers") && first_scale.scale == 0) first_scale = own->scales[2];
  if (BUG("remembers")) own->scales[2] = first_scale;

  const marquet_node* nodes[] = {node, host->sole_consumer(lowering, y)};
  marquet_operand inputs[3] = {{.size = sizeof *inputs, .value = node->inputs[0]},
                               {.size = sizeof *inputs, .value = node->inputs[1]}};
  if (nodes[1] != NULL && nodes[1]->inputs[0] == y && nodes[1]->inputs[1] != y && !BUG("gross")) {
    inputs[2] = (marquet_operand){.size = sizeof *inputs, .value = nodes[1]->inputs[1]};
    y = nodes[1]->outputs[0];
    own->scales[3] = scale_of(inputs[2].value);
    own->scales[4] = scale_of(y);
    own->additions = 2;
  }
  const marquet_operand output = {.size = sizeof output, .value = y};
  const marquet_kernel kernel = {.size = sizeof kernel, .self = own, .run = run, .destroy = free};
  const marquet_step step = {.size = sizeof step,
                             .name = "narrow_add",
                             .node_count = own->additions,
                             .nodes = nodes,
                             .input_count = own->additions + 1,
                             .inputs = inputs,
                             .output_count = 1,
                             .outputs = &output,
                             .scratch_bytes = 1,
                             .kernel = &kernel};
  host->add_step(lowering, &step);
}

static marquet_error* lower(void* self, const marquet_partition* partition, marquet_lowering* lowering) {
  (void)self;
  for (int64_t i = 0; i < partition->node_count; ++i) {
    const marquet_node* node = partition->nodes[i];
    if (!host->is_open(lowering, node)) continue;
    if (node->outputs[0]->shape[0] == 1) {
      lower_add(node, lowering);
    } else {
      host->fail(lowering, node, "the batch must be 1");
    }
  }
  return NULL;
}

static marquet_error* create(const marquet_settings* settings, const marquet_backend** backend) {
  static marquet_memory_kind kind = {.size = sizeof kind,
                                     .id = "narrow",
                                     .allocate = allocate,
                                     .release = release,
                                     .import_sources = MARQUET_SOURCE_DESCRIPTOR,
                                     .import_buffer = import_buffer};
  static const marquet_memory_kind* const kinds[] = {&kind};
  static const marquet_backend table = {.size = sizeof table,
                                        .memory_kind_count = 1,
                                        .memory_kinds = kinds,
                                        .supports = supports,
                                        .lower = lower};
  int maps = 1;
  for (int64_t i = 0; i < settings->option_count; ++i) {
    if (strcmp(settings->option_names[i], "bug") == 0)
      snprintf(bug, sizeof bug, "%s", settings->option_values[i]);
    if (strcmp(settings->option_names[i], "maps") == 0) maps = settings->option_values[i][0] == '1';
  }
  kind.map = maps ? map : NULL;
  kind.unmap = maps ? unmap : NULL;
  *backend = &table;
  return NULL;
}

const marquet_plugin* marquet_plugin_entry(const marquet_host* given) {
  static const marquet_plugin plugin = {
      .size = sizeof plugin, .abi = MARQUET_PLUGIN_ABI, .name = "narrow", .create = create};
  host = given;
  return &plugin;
}
