// A backend of known cost. Its device runs one float32 Neg at a time, and sleeps for the option
// `microseconds` over each. With `queue=1` the device has a thread, and otherwise a step returns when it is
// complete.

#include <marquet/backend.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifndef NAME
#define NAME "known_cost"
#endif

static const marquet_host* host;

// For tests, which can hold the device up: it finishes no more than `allowed` steps.
atomic_int started, finished, allowed = 1 << 30, backends;

typedef struct Job {
  const float* x;
  float* y;
  int64_t count;
  int* outstanding;  // Its queue's.
  struct Job* next;
} Job;

typedef struct {
  int64_t microseconds;
  pthread_mutex_t busy;
  pthread_t thread;
  pthread_mutex_t lock;  // Guards the rest, and the queues' counts.
  pthread_cond_t changed;
  Job* jobs;
  int is_closed;
  marquet_backend table;
} Device;

typedef struct {
  Device* device;
  int64_t count;
} Step;

static void sleep_for(int64_t microseconds) {
  struct timespec left = {.tv_sec = microseconds / 1000000, .tv_nsec = microseconds % 1000000 * 1000};
  while (nanosleep(&left, &left) != 0) continue;
}

static void work(Device* device, const Job* job) {
  const int number = ++started;
  while (number > allowed) sleep_for(1000);
  pthread_mutex_lock(&device->busy);
  sleep_for(device->microseconds);
  for (int64_t i = 0; i < job->count; ++i) job->y[i] = -job->x[i];
  pthread_mutex_unlock(&device->busy);
  ++finished;
}

static void* serve(void* self) {
  Device* device = self;
  pthread_mutex_lock(&device->lock);
  while (!device->is_closed) {
    Job* job = device->jobs;
    if (job == NULL) {
      pthread_cond_wait(&device->changed, &device->lock);
      continue;
    }
    device->jobs = job->next;
    pthread_mutex_unlock(&device->lock);
    work(device, job);
    pthread_mutex_lock(&device->lock);
    --*job->outstanding;
    free(job);
    pthread_cond_broadcast(&device->changed);
  }
  pthread_mutex_unlock(&device->lock);
  return NULL;
}

static marquet_error* run(void* self, const marquet_frame* frame) {
  const Step* step = self;
  Device* device = step->device;
  const Job job = {.x = (const float*)((char*)frame->inputs[0].buffer + frame->inputs[0].offset),
                   .y = (float*)((char*)frame->outputs[0].buffer + frame->outputs[0].offset),
                   .count = step->count,
                   .outstanding = frame->queue};
  if (frame->queue == NULL) {
    work(device, &job);
    return NULL;
  }
  pthread_mutex_lock(&device->lock);
  Job** end = &device->jobs;
  while (*end != NULL) end = &(*end)->next;
  *end = memcpy(malloc(sizeof job), &job, sizeof job);
  ++*job.outstanding;
  pthread_cond_broadcast(&device->changed);
  pthread_mutex_unlock(&device->lock);
  return NULL;
}

static marquet_error* create_queue(void* self, void** queue) {
  (void)self;
  *queue = calloc(1, sizeof(int));
  return NULL;
}

static marquet_error* wait_for_queue(void* self, void* queue) {
  Device* device = self;
  pthread_mutex_lock(&device->lock);
  while (*(int*)queue > 0) pthread_cond_wait(&device->changed, &device->lock);
  pthread_mutex_unlock(&device->lock);
  return NULL;
}

static void destroy_queue(void* self, void* queue) {
  (void)self;
  free(queue);
}

static marquet_error* supports(void* self, const marquet_node* node) {
  (void)self;
  if (strcmp(node->op, "Neg") == 0 && node->inputs[0]->dtype == MARQUET_ELEMENT_FLOAT32) return NULL;
  return host->error(MARQUET_FAULT_UNSUPPORTED, "it runs only Neg on float32");
}

static marquet_error* lower(void* self, const marquet_partition* partition, marquet_lowering* lowering) {
  for (int64_t n = 0; n < partition->node_count; ++n) {
    const marquet_node* node = partition->nodes[n];
    Step made = {.device = self, .count = 1};
    for (int64_t axis = 0; axis < node->inputs[0]->rank; ++axis) made.count *= node->inputs[0]->shape[axis];
    void* kept = memcpy(malloc(sizeof made), &made, sizeof made);
    const marquet_kernel kernel = {.size = sizeof kernel, .self = kept, .run = run, .destroy = free};
    const marquet_operand x = {.size = sizeof x, .value = node->inputs[0]};
    const marquet_operand y = {.size = sizeof y, .value = node->outputs[0]};
    const marquet_step step = {.size = sizeof step,
                               .name = "slow_neg",
                               .node_count = 1,
                               .nodes = &node,
                               .input_count = 1,
                               .inputs = &x,
                               .output_count = 1,
                               .outputs = &y,
                               .kernel = &kernel};
    host->add_step(lowering, &step);
  }
  return NULL;
}

static void destroy(void* self) {
  Device* device = self;
  if (device->table.create_queue != NULL) {
    pthread_mutex_lock(&device->lock);
    device->is_closed = 1;
    pthread_cond_broadcast(&device->changed);
    pthread_mutex_unlock(&device->lock);
    pthread_join(device->thread, NULL);
  }
  free(device);
  --backends;
}

static int64_t option(const marquet_settings* settings, const char* name) {
  for (int64_t i = 0; i < settings->option_count; ++i) {
    if (strcmp(settings->option_names[i], name) == 0) return strtoll(settings->option_values[i], NULL, 10);
  }
  return 0;
}

static marquet_error* create(const marquet_settings* settings, const marquet_backend** backend) {
  Device* device = malloc(sizeof *device);
  *device = (Device){.microseconds = option(settings, "microseconds"),
                     .busy = PTHREAD_MUTEX_INITIALIZER,
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .changed = PTHREAD_COND_INITIALIZER,
                     .table = {.size = sizeof device->table,
                               .self = device,
                               .destroy = destroy,
                               .supports = supports,
                               .lower = lower}};
  if (option(settings, "queue") != 0) {
    if (pthread_create(&device->thread, NULL, serve, device) != 0) {
      free(device);
      return host->error(MARQUET_FAULT_LIMIT, "the device's thread can't be started");
    }
    device->table.create_queue = create_queue;
    device->table.wait = wait_for_queue;
    device->table.destroy_queue = destroy_queue;
  }
  ++backends;
  *backend = &device->table;
  return NULL;
}

const marquet_plugin* marquet_plugin_entry(const marquet_host* given) {
  static const marquet_plugin plugin = {
      .size = sizeof plugin, .abi = MARQUET_PLUGIN_ABI, .name = NAME, .create = create};
  host = given;
  return &plugin;
}
