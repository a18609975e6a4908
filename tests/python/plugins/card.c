// A device with memory of its own, which negates float32 tensors and holds the host to the rules on memory.
// Options, each a list of words:
//   takes    what it imports: descriptors, pointers
//   gives    what it exports: pointers
//   device   the name of its memory, without which no other instance may touch its buffers
//   traits   shadows: it works on a copy of what it imports, so it isn't coherent
//            refuses: every import fails
//            channels_last, padded, aligned: what its step asks of a 4-axis operand

#include <fcntl.h>
#include <marquet/backend.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const marquet_host* host;

// Tests read and set these through ctypes.
atomic_int alive, imports, transfers, refreshes, lowerings, broken_rules;
atomic_int is_dead;
atomic_int meeting;  // While above 0, each step lowers it by one and then waits until it is 0.

typedef struct {
  char takes[64], gives[64], device[64], traits[64];
  marquet_memory_kind kind;
  const marquet_memory_kind* kinds[1];
  marquet_backend table;
} Card;

#define HAS(list, word) (strstr(list, word) != NULL)
#define RULE(condition) (broken_rules += !(condition))
#define MUST_LIVE() \
  if (is_dead) return host->error(MARQUET_FAULT_TRY_OTHERS, "the card fell off the bus")

enum { kPage = 4096, kPadding = 512, kChannels = 16 };

typedef struct {
  const Card* card;
  int64_t bytes;
  char* data;    // What the device sees.
  char* shared;  // What it has imported.
  int is_mapped, read_only;
  atomic_int was_refreshed, was_written;
} Buffer;

static void* make(size_t bytes) { return ++alive, calloc(1, bytes); }
static void end(void* thing) { --alive, free(thing); }
static char* pages(int64_t bytes) { return aligned_alloc(kPage, (bytes + kPage - 1) / kPage * kPage); }

static char* at(const Card* card, marquet_address address, int64_t bytes) {
  const Buffer* buffer = address.buffer;
  RULE(buffer->card == card || (card->device[0] && strcmp(buffer->card->device, card->device) == 0));
  RULE(address.offset >= 0 && address.offset + bytes <= buffer->bytes);
  return buffer->data + address.offset;
}

static marquet_error* allocate(void* self, int64_t bytes, void** result) {
  MUST_LIVE();
  Buffer* buffer = *result = make(sizeof *buffer);
  buffer->card = self;
  buffer->bytes = bytes;
  buffer->data = pages(bytes);
  return NULL;
}

static void release(void* self, void* given) {
  Buffer* buffer = given;
  RULE(buffer->card == self);
  if (buffer->data != buffer->shared) free(buffer->data);
  if (buffer->is_mapped) munmap(buffer->shared, buffer->bytes);
  end(buffer);
}

static marquet_error* upload(void* self, marquet_address to, const void* from, int64_t bytes) {
  MUST_LIVE();
  memcpy(at(self, to, bytes), from, bytes);
  return ++transfers, NULL;
}

static marquet_error* download(void* self, void* to, marquet_address from, int64_t bytes) {
  MUST_LIVE();
  memcpy(to, at(self, from, bytes), bytes);
  return ++transfers, NULL;
}

static marquet_error* export_buffer(void* self, void* buffer, marquet_shared_memory* memory) {
  memory->pointer = at(self, (marquet_address){buffer, 0}, memory->bytes);
  return NULL;
}

// A descriptor that is open only for writing stands for one that only a device can reach.
static char* map_descriptor(const marquet_shared_memory* memory) {
  const int is_hidden = (fcntl(memory->descriptor, F_GETFL) & O_ACCMODE) == O_WRONLY;
  char path[64];
  snprintf(path, sizeof path, "/proc/self/fd/%d", memory->descriptor);
  const int descriptor = is_hidden ? open(path, O_RDWR) : dup(memory->descriptor);
  char* mapped =
      memory->read_only
          ? mmap(NULL, memory->bytes, PROT_READ, MAP_PRIVATE, descriptor, memory->offset)
          : mmap(NULL, memory->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, memory->offset);
  close(descriptor);
  return mapped == MAP_FAILED ? NULL : mapped;
}

static marquet_error* import_buffer(void* self, const marquet_shared_memory* memory, void** result) {
  const Card* card = self;
  const int is_descriptor = memory->source == MARQUET_SOURCE_DESCRIPTOR;
  ++imports;
  RULE((is_descriptor ? (uintptr_t)memory->offset : (uintptr_t)memory->pointer) % kPage == 0);
  char* shared = HAS(card->traits, "refuses") ? NULL
                 : is_descriptor              ? map_descriptor(memory)
                                              : memory->pointer;
  if (shared == NULL) return host->error(MARQUET_FAULT_TRY_OTHERS, "the pages can't be pinned");
  Buffer* buffer = *result = make(sizeof *buffer);
  buffer->card = card;
  buffer->bytes = memory->bytes;
  buffer->data = buffer->shared = shared;
  buffer->is_mapped = is_descriptor;
  buffer->read_only = memory->read_only != 0;
  // Pinning pages for writing faults if they are read-only.
  if (!buffer->read_only) __atomic_fetch_or(shared, 0, __ATOMIC_RELAXED);
  if (HAS(card->traits, "shadows")) buffer->data = memcpy(pages(memory->bytes), shared, memory->bytes);
  return NULL;
}

static marquet_error* publish(void* self, marquet_address address, int64_t bytes) {
  const Buffer* buffer = address.buffer;
  if (buffer->shared && buffer->was_written)
    memcpy(buffer->shared + address.offset, at(self, address, bytes), bytes);
  return NULL;
}

// It takes the promise of `read_only` at its word.
static marquet_error* refresh(void* self, marquet_address address, int64_t bytes) {
  Buffer* buffer = address.buffer;
  RULE(!buffer->was_written);
  buffer->was_refreshed = 1;
  if (buffer->shared && !buffer->read_only)
    memcpy(at(self, address, bytes), buffer->shared + address.offset, bytes);
  return ++refreshes, NULL;
}

typedef struct {
  const Card* card;
  int64_t rank, shape[4], strides[2][4], padding, tail;
} Kernel;

static marquet_error* bind(void* self, const int64_t* const* inputs, const int64_t* const* outputs) {
  Kernel* kernel = self;
  memcpy(kernel->strides[0], inputs[0], kernel->rank * sizeof(int64_t));
  memcpy(kernel->strides[1], outputs[0], kernel->rank * sizeof(int64_t));
  return NULL;
}

static int64_t place_of(const Kernel* kernel, int operand, int64_t index) {
  int64_t place = 0;
  for (int64_t axis = kernel->rank; axis-- > 0; index /= kernel->shape[axis])
    place += index % kernel->shape[axis] * kernel->strides[operand][axis];
  return place;
}

static marquet_error* run(void* self, const marquet_frame* frame) {
  MUST_LIVE();
  const Kernel* kernel = self;
  int64_t count = 1;
  for (int axis = 0; axis < kernel->rank; ++axis) count *= kernel->shape[axis];
  const int64_t extra = kernel->padding + kernel->tail * 4;
  const int64_t written = (place_of(kernel, 1, count - 1) + 1) * 4 + extra;
  const float* x =
      (float*)at(kernel->card, frame->inputs[0], (place_of(kernel, 0, count - 1) + 1) * 4 + extra);
  float* y = (float*)at(kernel->card, frame->outputs[0], written);
  Buffer* output = frame->outputs[0].buffer;
  RULE(!output->read_only && !output->was_refreshed);
  output->was_written = 1;
  if (meeting > 0) {
    --meeting;
    while (meeting > 0) usleep(100);
  }
  memset(y, 0xff, written);
  for (int64_t i = 0; i < count; ++i) y[place_of(kernel, 1, i)] = -x[place_of(kernel, 0, i)];
  return NULL;
}

static marquet_error* supports(void* self, const marquet_node* node) {
  (void)self;
  return strcmp(node->op, "Neg") == 0 ? NULL : host->error(MARQUET_FAULT_UNSUPPORTED, "it only negates");
}

static marquet_error* lower(void* self, const marquet_partition* partition, marquet_lowering* lowering) {
  static const int32_t channels_last[] = {0, 2, 3, 1};
  static const int64_t multiples[] = {0, 0, 0, kChannels};
  const Card* card = self;
  ++lowerings;
  for (int64_t i = 0; i < partition->node_count; ++i) {
    const marquet_node* node = partition->nodes[i];
    Kernel* made = make(sizeof *made);
    made->card = card;
    made->rank = node->inputs[0]->rank;
    memcpy(made->shape, node->inputs[0]->shape, made->rank * sizeof(int64_t));
    made->padding = HAS(card->traits, "padded") ? kPadding : 0;
    marquet_operand input = {.size = sizeof input, .value = node->inputs[0], .padding = made->padding};
    if (HAS(card->traits, "channels_last")) input.order = channels_last;
    if (HAS(card->traits, "aligned")) {
      input.stride_multiples = multiples;
      made->tail = kChannels - made->shape[1];
    }
    marquet_operand output = input;
    output.value = node->outputs[0];
    const marquet_kernel kernel = {sizeof kernel, made, bind, run, end};
    const marquet_step step = {.size = sizeof step,
                               .name = "negate",
                               .node_count = 1,
                               .nodes = &node,
                               .input_count = 1,
                               .inputs = &input,
                               .output_count = 1,
                               .outputs = &output,
                               .kernel = &kernel};
    host->add_step(lowering, &step);
  }
  return NULL;
}

static marquet_error* create(const marquet_settings* settings, const marquet_backend** backend) {
  Card* card = make(sizeof *card);
  for (int64_t i = 0; i < settings->option_count; ++i) {
    const char* name = settings->option_names[i];
    char* list = HAS(name, "takes")    ? card->takes
                 : HAS(name, "gives")  ? card->gives
                 : HAS(name, "device") ? card->device
                                       : card->traits;
    snprintf(list, sizeof card->takes, "%s", settings->option_values[i]);
  }
  const int shadows = HAS(card->traits, "shadows");
  card->kind = (marquet_memory_kind){
      .size = sizeof card->kind,
      .id = "card",
      .self = card,
      .flags = MARQUET_MEMORY_VIEWS,
      .alignment = kPage,
      .allocate = allocate,
      .release = release,
      .upload = upload,
      .download = download,
      .export_sources = HAS(card->gives, "pointers") ? MARQUET_SOURCE_HOST_POINTER : 0,
      .import_sources = (HAS(card->takes, "pointers") ? MARQUET_SOURCE_HOST_POINTER : 0) |
                        (HAS(card->takes, "descriptors") ? MARQUET_SOURCE_DESCRIPTOR : 0),
      .export_buffer = export_buffer,
      .import_buffer = import_buffer,
      .publish = shadows ? publish : NULL,
      .refresh = shadows ? refresh : NULL,
      .device = card->device[0] ? card->device : NULL};
  card->kinds[0] = &card->kind;
  card->table = (marquet_backend){.size = sizeof card->table,
                                  .self = card,
                                  .destroy = end,
                                  .memory_kind_count = 1,
                                  .memory_kinds = card->kinds,
                                  .supports = supports,
                                  .lower = lower};
  *backend = &card->table;
  return NULL;
}

const marquet_plugin* marquet_plugin_entry(const marquet_host* given) {
  static const marquet_plugin plugin = {sizeof plugin, MARQUET_PLUGIN_ABI, "card", create};
  host = given;
  return &plugin;
}
