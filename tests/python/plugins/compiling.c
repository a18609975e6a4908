// A plugin that keeps what it "compiles" in the host's cache. It runs a float32 Mul by a constant scalar on a
// packed copy of that, and leaves all other nodes to the host.

#include <marquet/backend.h>
#include <stdlib.h>
#include <string.h>

static const marquet_host* host;

// Tests use these through ctypes.
int compilations, hits, rejects_entries, allocations, live_buffers, fills, uploads, fill_fails;
int64_t packed_bytes = sizeof(float), packed_kind;
char fingerprint[33];

#define IS(text, value) (strcmp(text, value) == 0)
#ifndef PROGRAM_BYTES
#define PROGRAM_BYTES 4096
#endif

typedef struct {
  marquet_cache* cache;
  int fills_on_device;
  marquet_memory_kind kind;
  const marquet_memory_kind* kinds[1];
  marquet_backend table;
} Backend;

static char* at(marquet_address address) { return (char*)address.buffer + address.offset; }

static marquet_error* allocate(void* self, int64_t bytes, void** buffer) {
  (void)self;
  ++allocations, ++live_buffers;
  *buffer = memset(malloc(bytes + 1), 0xff, bytes);
  return NULL;
}
static void release(void* self, void* buffer) { (void)self, --live_buffers, free(buffer); }

static marquet_error* upload(void* self, marquet_address to, const void* from, int64_t bytes) {
  (void)self;
  uploads += bytes == packed_bytes;
  memcpy(at(to), from, bytes);
  return NULL;
}
static marquet_error* download(void* self, void* to, marquet_address from, int64_t bytes) {
  return (void)self, memcpy(to, at(from), bytes), NULL;
}
static marquet_error* map(void* self, marquet_address address, int64_t bytes, int32_t writing,
                          void** mapped) {
  return (void)self, (void)bytes, (void)writing, *mapped = at(address), NULL;
}
static marquet_error* unmap(void* self, marquet_address address, void* mapped) {
  return (void)self, (void)address, (void)mapped, NULL;
}

static marquet_error* supports(void* self, const marquet_node* node) { return (void)self, (void)node, NULL; }

typedef struct {
  marquet_address factor;
  int64_t count;
} Product;

static marquet_error* multiply(void* self, const marquet_frame* frame) {
  const Product* product = self;
  const float* x = (const float*)at(frame->inputs[0]);
  float* y = (float*)at(frame->outputs[0]);
  for (int64_t i = 0; i < product->count; ++i) y[i] = x[i] * *(const float*)at(product->factor);
  return NULL;
}

static marquet_error* fill(void* self, void* bytes) {
  ++fills;
  if (fill_fails) return host->error(MARQUET_FAULT_BACKEND, "the packer broke");
  float factor = 0;
  memcpy(&factor, ((const marquet_value*)self)->constant, sizeof factor);
  *(float*)bytes += factor;  // This is right only in zeroed memory.
  return NULL;
}
static marquet_error* fill_buffer(void* self, marquet_address buffer) {
  return fill(self, memset(at(buffer), 0, sizeof(float)));
}

static marquet_error* lower_product(const Backend* backend, const marquet_node* node,
                                    marquet_lowering* lowering) {
  const marquet_buffer_packing packing = {.size = sizeof packing,
                                          .constant_count = 1,
                                          .constants = &node->inputs[1],
                                          .tag = "factor",
                                          .memory_kind = packed_kind,
                                          .bytes = packed_bytes,
                                          .self = (void*)node->inputs[1],
                                          .fill = backend->fills_on_device ? NULL : fill,
                                          .fill_buffer = backend->fills_on_device ? fill_buffer : NULL};
  Product made = {.count = 1};
  marquet_error* error = host->packed_buffer(lowering, &packing, &made.factor);
  if (error != NULL) return error;
  for (int64_t axis = 0; axis < node->inputs[0]->rank; ++axis) made.count *= node->inputs[0]->shape[axis];
  void* self = memcpy(malloc(sizeof made), &made, sizeof made);
  const marquet_kernel kernel = {.size = sizeof kernel, .self = self, .run = multiply, .destroy = free};
  const marquet_operand x = {.size = sizeof x, .value = node->inputs[0]};
  const marquet_operand y = {.size = sizeof y, .value = node->outputs[0]};
  const marquet_step step = {.size = sizeof step,
                             .name = "multiply",
                             .node_count = 1,
                             .nodes = &node,
                             .input_count = 1,
                             .inputs = &x,
                             .output_count = 1,
                             .outputs = &y,
                             .kernel = &kernel};
  host->add_step(lowering, &step);
  return NULL;
}

// Any other bytes than those that were written would crash a real driver.
static int32_t take(void* program, const void* bytes, int64_t count) {
  if (count != PROGRAM_BYTES || memcmp(bytes, program, count) != 0 || (uintptr_t)bytes % 64 != 0) abort();
  return !rejects_entries;
}

static marquet_error* lower(void* self, const marquet_partition* partition, marquet_lowering* lowering) {
  const Backend* backend = self;
  const char* key = host->fingerprint(lowering);
  memcpy(fingerprint, key, sizeof fingerprint);
  char program[PROGRAM_BYTES];
  for (int i = 0; i < PROGRAM_BYTES; ++i) program[i] = key[i % 32];
  if (host->read_cache(backend->cache, key, 32, take, program)) {
    ++hits;
  } else {
    ++compilations;
    host->write_cache(backend->cache, key, 32, program, sizeof program);
  }
  for (int64_t n = 0; n < partition->node_count; ++n) {
    const marquet_node* node = partition->nodes[n];
    if (IS(node->op, "Mul") && node->inputs[1]->constant != NULL && node->inputs[1]->rank == 0) {
      marquet_error* error = lower_product(backend, node, lowering);
      if (error != NULL) return error;
    } else {
      host->leave(lowering, node);
    }
  }
  return NULL;
}

static marquet_error* create(const marquet_settings* settings, const marquet_backend** result) {
  Backend* backend = calloc(1, sizeof *backend);
  backend->cache = settings->cache;
  backend->kind = (marquet_memory_kind){
      .size = sizeof backend->kind, .id = "card", .allocate = allocate, .release = release};
  backend->kinds[0] = &backend->kind;
  backend->table = (marquet_backend){.size = sizeof backend->table,
                                     .self = backend,
                                     .destroy = free,
                                     .memory_kinds = backend->kinds,
                                     .supports = supports,
                                     .lower = lower};
  for (int64_t i = 0; i < settings->option_count; ++i) {
    const char* name = settings->option_names[i];
    const char* value = settings->option_values[i];
    if (IS(name, "folder")) backend->cache = host->cache_in(settings->cache, value);
    if (IS(name, "fills_on_device")) backend->fills_on_device = IS(value, "1");
    if (IS(name, "memory") && IS(value, "mapped")) backend->kind.map = map, backend->kind.unmap = unmap;
    if (IS(name, "memory") && IS(value, "copied"))
      backend->kind.upload = upload, backend->kind.download = download;
    if (IS(name, "memory")) backend->table.memory_kind_count = !IS(value, "host");
  }
  *result = &backend->table;
  return NULL;
}

const marquet_plugin* marquet_plugin_entry(const marquet_host* given) {
  static const marquet_plugin plugin = {
      .size = sizeof plugin, .abi = MARQUET_PLUGIN_ABI, .name = "compiling", .create = create};
  host = given;
  return &plugin;
}
