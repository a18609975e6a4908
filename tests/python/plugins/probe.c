// A plugin that uses each part of the interface, and breaks the rule that its option `fault` names.
// It runs Neg, Mul by a constant and custom.Repeat, all on float32.

#include <marquet/backend.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Few of the interface's parameters and members matter here.
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
// NOLINTBEGIN(misc-unused-parameters)

#ifndef NAME
#define NAME "probe"
#endif
#ifndef ABI
#define ABI MARQUET_PLUGIN_ABI
#endif

static const marquet_host* host;

// Tests read these through ctypes. `alive` counts all that the host must end.
int alive, packings, waits, imports, handovers, device_copies, most_queued, runs, lowerings;
char seen[1024];
// Of all the calls that can return an error, the one that takes this from 1 to 0 does.
int calls_until_error;
static int error_is_due(void) {
  if (calls_until_error <= 0) return 0;
  return --calls_until_error == 0;
}
#define MAY_FAIL() \
  if (error_is_due()) return host->error(MARQUET_FAULT_BACKEND, "%s broke", __func__)

typedef struct {
  char fault[32], mode[32], memory[32];
  marquet_memory_kind kind;
  marquet_operator repeat;
  const marquet_memory_kind* kinds[1];
  const marquet_operator* operators[1];
  marquet_backend table;
} Probe;

#define IS(text, value) (strcmp(text, value) == 0)
#define FAULT(name) IS(probe->fault, name)

static void* make(size_t bytes) { return ++alive, calloc(1, bytes); }
static void end(void* thing) { --alive, free(thing); }

typedef struct {
  char* data;
  int owned;
} Buffer;

static char* at(const Probe* probe, marquet_address address) {
  return (probe->memory[0] ? ((Buffer*)address.buffer)->data : (char*)address.buffer) + address.offset;
}

static marquet_error* allocate(void* self, int64_t bytes, void** result) {
  MAY_FAIL();
  const Probe* probe = self;
  if (FAULT("null_buffer")) return NULL;
  Buffer* buffer = *result = make(sizeof *buffer);
  *buffer = (Buffer){aligned_alloc(64, (bytes + 63) / 64 * 64), 1};
  return NULL;
}
static void release(void* self, void* buffer) {
  if (((Buffer*)buffer)->owned) free(((Buffer*)buffer)->data);
  end(buffer);
}
static marquet_error* upload(void* self, marquet_address to, const void* from, int64_t bytes) {
  MAY_FAIL();
  return memcpy(at(self, to), from, bytes), NULL;
}
static marquet_error* download(void* self, void* to, marquet_address from, int64_t bytes) {
  MAY_FAIL();
  return memcpy(to, at(self, from), bytes), NULL;
}
static marquet_error* export_buffer(void* self, void* buffer, marquet_shared_memory* memory) {
  MAY_FAIL();
  const Probe* probe = self;
  if (!FAULT("empty_export")) memory->pointer = ((Buffer*)buffer)->data;
  return NULL;
}
static marquet_error* import_buffer(void* self, const marquet_shared_memory* memory, void** result) {
  MAY_FAIL();
  Buffer* buffer = *result = make(sizeof *buffer);
  buffer->data = memory->pointer;
  return ++imports, NULL;
}
static marquet_error* hand_over(void* self, marquet_address address, int64_t bytes) {
  MAY_FAIL();
  return ++handovers, NULL;
}
static int64_t padding(void* self, const marquet_node* node) {
  const Probe* probe = self;
  return FAULT("kind_padding") ? -1 : IS(probe->memory, "padded") && IS(node->op, "Neg") ? 16 : 0;
}

// y[i] = factor * x[i % period], by way of the scratch.
typedef struct {
  const Probe* probe;
  int64_t count, period, stride;
  float factor;
  const float* packed;
} Kernel;

typedef struct {
  const Kernel* kernel;
  const float* x;
  float *y, *scratch;
} Work;

typedef struct {
  int count;
  Work work[64];
} Queue;

static void compute(void* data, int64_t i) {
  const Work* work = data;
  const Kernel* kernel = work->kernel;
  work->scratch[i] =
      work->x[i % kernel->period * kernel->stride] * (kernel->packed ? *kernel->packed : kernel->factor);
}

static marquet_error* run(void* self, const marquet_frame* frame) {
  MAY_FAIL();
  const Kernel* kernel = self;
  const Probe* probe = kernel->probe;
  if (FAULT("run")) return host->error(MARQUET_FAULT_BACKEND, "the device is on fire");
  if (FAULT("lost") && ++runs > 2)
    return host->error(MARQUET_FAULT_LIMIT | MARQUET_FAULT_TRY_OTHERS, "it is full");
  Work work = {kernel, (float*)at(probe, frame->inputs[0]), (float*)at(probe, frame->outputs[0])};
  work.scratch = frame->scratch.buffer ? (float*)at(probe, frame->scratch) : work.y;
  Queue* queue = frame->queue;
  if (queue != NULL) {
    queue->work[queue->count++] = work;
    if (queue->count > most_queued) most_queued = queue->count;
    return NULL;
  }
  host->parallel_for(frame, kernel->count, compute, &work);
  memmove(work.y, work.scratch, kernel->count * sizeof(float));
  return NULL;
}

static marquet_error* create_queue(void* self, void** queue) {
  MAY_FAIL();
  return *queue = make(sizeof(Queue)), NULL;
}
static void destroy_queue(void* self, void* queue) { end(queue); }
static marquet_error* wait_for(void* self, void* given) {
  const Probe* probe = self;
  Queue* queue = given;
  for (Work* work = queue->work; work < queue->work + queue->count; ++work) {
    for (int64_t i = 0; i < work->kernel->count; ++i) compute(work, i);
    memmove(work->y, work->scratch, work->kernel->count * sizeof(float));
  }
  queue->count = 0;
  ++waits;
  MAY_FAIL();
  return FAULT("wait") ? host->error(MARQUET_FAULT_BACKEND, "the queue was lost") : NULL;
}

static marquet_error* copy_kernel(void* self, const marquet_copy* copy, marquet_kernel* kernel) {
  MAY_FAIL();
  if (copy->rank != 1 || copy->to[0] != 1) return NULL;
  Kernel* made = kernel->self = make(sizeof *made);
  *made = (Kernel){self, copy->shape[0], copy->shape[0], copy->from[0], 1};
  kernel->run = run;
  kernel->destroy = end;
  return ++device_copies, NULL;
}

static marquet_error* infer(void* self, const marquet_node* node, marquet_inference* inference) {
  MAY_FAIL();
  const Probe* probe = self;
  const marquet_value* x = node->inputs[0];
  const int64_t times = host->integer(node, "times", 2);
  if (times < 1) return host->error(MARQUET_FAULT_INVALID_MODEL, "times is %d", (int)times);
  const int64_t size = FAULT("rule_size") ? -7 : x->rank != 1 || x->shape[0] < 0 ? -1 : x->shape[0] * times;
  if (!FAULT("rule_silent"))
    host->set_output(inference, FAULT("rule_index"), FAULT("rule_dtype") ? 99 : x->dtype, 1, &size);
  return NULL;
}

static marquet_error* supports(void* self, const marquet_node* node) {
  MAY_FAIL();
  const marquet_spatial* spatial = host->spatial(node);
  const marquet_quantization* scaling = node->inputs[0]->quantization;
  const marquet_attribute* strides = host->attribute(node, "strides");
  if (spatial != NULL && strides != NULL) {
    snprintf(seen, sizeof seen, "%s v%d pads %d,%d out %d %s %d", node->op, node->version,
             (int)spatial->pad_before[0], (int)spatial->pad_after[0], (int)spatial->output[0],
             host->text(node, "auto_pad", ""), (int)strides->integers[0]);
  } else if (scaling != NULL) {
    snprintf(seen, sizeof seen, "%s scale %g zero %d", node->op, scaling->scales[0], scaling->zero_points[0]);
  }
  if (node->inputs[0]->dtype != MARQUET_ELEMENT_FLOAT32)
    return host->error(MARQUET_FAULT_UNSUPPORTED, "no float32");
  if (IS(node->op, "Neg") || IS(node->op, "Tanh") || IS(node->op, "custom.Repeat") ||
      (IS(node->op, "Mul") && node->inputs[1]->constant) || (node->flags & MARQUET_NODE_WINDOW))
    return NULL;
  return host->error(MARQUET_FAULT_UNSUPPORTED, "no %s here", node->op);
}

static int64_t count_of(const marquet_value* value) {
  int64_t count = 1;
  for (int axis = 0; axis < value->rank; ++axis) count *= value->shape[axis];
  return count;
}

// As a plugin from a later release would give it.
typedef struct {
  marquet_operand known;
  int64_t unknown[3];
} LaterOperand;

static void add_step(const Probe* probe, marquet_lowering* lowering, const marquet_node* const* nodes,
                     int count, const marquet_value* x, const marquet_value* y, float factor,
                     const float* packed) {
  static const marquet_value stranger;
  static const int32_t twice[] = {0, 0};
  Kernel* made = make(sizeof *made);
  *made = (Kernel){probe, count_of(y), count_of(x), 1, FAULT("wrong_sign") ? -factor : factor, packed};
  made->count -= FAULT("short");
  const marquet_kernel kernel = {sizeof kernel, made, NULL, FAULT("no_run") ? NULL : run, end};
  const LaterOperand input = {
      {sizeof input, FAULT("stranger") ? &stranger : x, FAULT("order") ? twice : NULL,
       FAULT("strides") ? MARQUET_ALL_AXES : 0, FAULT("alignment") ? 24 : 0, FAULT("padding") ? -4 : 0},
      {-1, -1, -1}};
  const LaterOperand inputs[] = {input, input};
  // And as one from a release whose operands had a value alone.
  const marquet_operand output = {FAULT("size") ? 0 : offsetof(marquet_operand, order),
                                  FAULT("writes_input") ? x : y, twice};
  const marquet_in_place pair = {0, FAULT("in_place") ? 3 : 0};
  const marquet_step step = {.size = sizeof step,
                             .name = FAULT("no_name") ? NULL : "probe_scale",
                             .node_count = FAULT("no_node") ? 0 : count,
                             .nodes = nodes,
                             .input_count = FAULT("count") ? -1 : 2,
                             .inputs = &inputs[0].known,
                             .output_count = 1,
                             .outputs = &output,
                             .in_place_count = 1,
                             .in_place = &pair,
                             .scratch_bytes = FAULT("scratch") ? -1 : count_of(y) * 4,
                             .kernel = &kernel};
  host->add_step(lowering, &step);
}

static marquet_error* pack(void* constant, void** packed) {
  MAY_FAIL();
  memcpy(*packed = make(sizeof(float)), constant, sizeof(float));
  return ++packings, NULL;
}

static marquet_error* lower_node(const Probe* probe, marquet_lowering* lowering, const marquet_node* node) {
  const marquet_value *x = node->inputs[0], *y = node->outputs[0];
  const marquet_node* next = host->sole_consumer(lowering, y);
  if ((node->flags & MARQUET_NODE_WINDOW) || FAULT("window")) {
    host->window(lowering, node);
  } else if (IS(node->op, "Tanh")) {
    host->leave(lowering, node);
  } else if (IS(probe->mode, "small") && count_of(x) > 4) {
    host->fail(lowering, node, "more than 4 elements");
  } else if (IS(node->op, "Mul")) {
    const marquet_packing packing = {
        sizeof packing, 1,  node->inputs + !FAULT("packing"), "factor", (void*)node->inputs[1]->constant,
        pack,           end};
    void* packed = NULL;
    marquet_error* error = host->packed(lowering, &packing, &packed);
    if (error != NULL) return error;
    add_step(probe, lowering, &node, 1, x, y, 0, packed);
  } else if (IS(probe->mode, "split") || FAULT("temporary") || FAULT("unwritten")) {
    const marquet_value* half =
        host->temporary(lowering, x->dtype, FAULT("temporary") ? 17 : x->rank, x->shape);
    if (half == NULL) return NULL;
    if (!FAULT("unwritten")) add_step(probe, lowering, &node, 1, half, y, -2, NULL);
    add_step(probe, lowering, &node, 1, x, half, 0.5f, NULL);
  } else if (IS(probe->mode, "fuse") && next != NULL && IS(next->op, "custom.Repeat")) {
    add_step(probe, lowering, (const marquet_node*[]){node, next}, 2, x, next->outputs[0], -1, NULL);
  } else {
    add_step(probe, lowering, &node, 1, x, y, IS(node->op, "Neg") ? -1 : 1, NULL);
  }
  return NULL;
}

static marquet_error* lower(void* self, const marquet_partition* partition, marquet_lowering* lowering) {
  MAY_FAIL();
  const Probe* probe = self;
  ++lowerings;
  if (FAULT("idle")) return NULL;
  if (FAULT("lower")) return host->error(MARQUET_FAULT_BACKEND, "the compiler crashed");
  if (IS(probe->mode, "whole")) {
    float factor = 1;
    for (int n = 0; n < partition->node_count; ++n) {
      float own = -1;
      if (IS(partition->nodes[n]->op, "Mul"))
        memcpy(&own, partition->nodes[n]->inputs[1]->constant, sizeof own);
      factor *= own;
    }
    snprintf(seen, sizeof seen, "%d in, %d out", (int)partition->input_count, (int)partition->output_count);
    add_step(probe, lowering, partition->nodes, partition->node_count, partition->inputs[0],
             partition->outputs[0], factor, NULL);
  }
  for (int n = 0; n < partition->node_count; ++n) {
    if (!host->is_open(lowering, partition->nodes[n])) continue;
    marquet_error* error = lower_node(probe, lowering, partition->nodes[n]);
    if (error != NULL) return error;
  }
  return NULL;
}

static void describe_memory(Probe* probe) {
  const int shares = !IS(probe->memory, "own");
  probe->kind = (marquet_memory_kind){
      .size = sizeof probe->kind,
      .id = FAULT("no_id") ? NULL : "probe",
      .self = probe,
      .flags =
          MARQUET_MEMORY_VIEWS | (IS(probe->memory, "barred") ? MARQUET_MEMORY_IMPORT_BARRED_AT_BOUNDARY : 0),
      .alignment = FAULT("kind_alignment") ? 48 : 16,
      .allocate = allocate,
      .release = release,
      .padding = padding,
      .upload = upload,
      .download = FAULT("no_download") ? NULL : download,
      .export_sources = shares ? MARQUET_SOURCE_HOST_POINTER : 0,
      .import_sources = shares ? MARQUET_SOURCE_HOST_POINTER : 0,
      .export_buffer = export_buffer,
      .import_buffer = FAULT("no_import") ? NULL : import_buffer,
      .publish = hand_over,
      .refresh = hand_over};
  probe->kinds[0] = &probe->kind;
}

static marquet_error* create(const marquet_settings* settings, const marquet_backend** backend) {
  MAY_FAIL();
  Probe* probe = make(sizeof *probe);
  for (int i = 0; i < settings->option_count; ++i) {
    const char* name = settings->option_names[i];
    char* option = IS(name, "fault") ? probe->fault : IS(name, "mode") ? probe->mode : probe->memory;
    snprintf(option, sizeof probe->fault, "%s", settings->option_values[i]);
  }
  snprintf(seen, sizeof seen, "threads %d precision %d", settings->threads, settings->precision);
  if (FAULT("no_device")) return end(probe), host->error(MARQUET_FAULT_BACKEND, "no device was found");
  describe_memory(probe);
  probe->repeat = (marquet_operator){
      sizeof probe->repeat, FAULT("takes_add") ? "Add" : "custom.Repeat", 1, 1, 1, 1, .self = probe,
      .infer = infer};
  probe->operators[0] = &probe->repeat;
  const int queues = IS(probe->mode, "queue") || FAULT("wait");
  probe->table = (marquet_backend){.size = sizeof probe->table,
                                   .self = probe,
                                   .destroy = end,
                                   .memory_kind_count = probe->memory[0] != 0,
                                   .memory_kinds = probe->kinds,
                                   .operator_count = 1,
                                   .operators = probe->operators,
                                   .supports = supports,
                                   .lower = FAULT("no_lower") ? NULL : lower,
                                   .copy_kernel = copy_kernel,
                                   .create_queue = queues || FAULT("no_wait") ? create_queue : NULL,
                                   .wait = queues ? wait_for : NULL,
                                   .destroy_queue = queues ? destroy_queue : NULL};
  *backend = &probe->table;
  return NULL;
}

const marquet_plugin* marquet_plugin_entry(const marquet_host* given) {
  static const marquet_plugin plugin = {sizeof plugin, ABI, NAME, create};
  host = given;
  return &plugin;
}
// NOLINTEND(misc-unused-parameters)
