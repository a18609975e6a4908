// A plugin that tells which fused groups it is given. It accepts those of up to `most` nodes, but for the
// kind that `refuses` names. It runs attention from the group's description alone, and leaves all else to the
// host.

#include <marquet/backend.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const marquet_host* host;

// Tests read it through ctypes: a line for each group of the latest lower().
char seen[4096];
// And what supports() last read of a node's alpha.
char alpha_seen[4096];
#define SAY(...) snprintf(seen + strlen(seen), sizeof seen - strlen(seen), __VA_ARGS__)

static const char* const kGroups[] = {"product",     "normalization", "epilogue", "attention",
                                      "elementwise", "lookup",        "shuffle"};
static const char* const kFused[] = {"cast",          "scale", "bias", "residual",  "activation",
                                     "late_residual", "clamp", "sum",  "sum_clamp", "lookup"};
static const char* const kScores[] = {"scale", "add", "tanh", "keep", "fill"};

typedef struct {
  long most;
  char refuses[32];
  marquet_backend table;
} Backend;

static void say_parts(int64_t count, const marquet_fused_op* const* ops) {
  for (int64_t i = 0; i < count; ++i) {
    const marquet_fused_op* op = ops[i];
    SAY(" %s", kFused[op->kind]);
    if (op->operand != NULL) SAY("(%s)", op->operand->name);
    if (op->factor != NULL) SAY("(%s)", op->factor->name);
    if (op->activation != MARQUET_ACTIVATION_NONE) SAY("(%d,%g,%g)", op->activation, op->alpha, op->beta);
    if (op->low != op->high) SAY("(%d,%d)", op->low, op->high);
    if (op->table != NULL) SAY("(%d,%d)", op->table[1], op->table[255]);
  }
}

static void say(const marquet_group* group) {
  SAY("%s of %d: %s", kGroups[group->kind], (int)group->node_count, group->input->name);
  say_parts(group->prologue_count, group->prologue);
  if (group->addition != NULL) SAY(group->sum != NULL ? " written sum" : " sum");
  SAY(" %s", group->nodes[0]->op);
  say_parts(group->epilogue_count, group->epilogue);
  for (int64_t i = 0; group->attention != NULL && i < group->attention->score_op_count; ++i)
    SAY(" %s", kScores[group->attention->score_ops[i]->kind]);
  if (group->table != NULL) SAY(" (%d,%d)", group->table[1], group->table[255]);
  SAY(" %s\n", group->output->name);
}

enum { kQuery, kKey, kValue, kMasks, kMostOperands = 12, kMostKeys = 64 };

// Dense matrices, with at most one batch axis before them.
typedef struct {
  int64_t batch, row, column;
} Strides;

typedef struct {
  int64_t batch, queries, depth, keys, width, score_op_count;
  int zeroes_nan;
  marquet_score_op score_ops[kMostOperands];
  Strides strides[kMostOperands];
} Attention;

static int64_t size_from_end(const marquet_value* value, int distance) {
  return value->rank < distance ? 1 : value->shape[value->rank - distance];
}

static Strides strides_of(const marquet_value* value, int transposed) {
  const int64_t rows = size_from_end(value, 2), columns = size_from_end(value, 1);
  const int64_t row = rows > 1 ? columns : 0;
  return (Strides){size_from_end(value, 3) > 1 ? rows * columns : 0, transposed ? 1 : row,
                   transposed ? row : 1};
}

static float element(const Attention* job, const marquet_frame* frame, int operand, int is_bool, int64_t item,
                     int64_t row, int64_t column) {
  const Strides strides = job->strides[operand];
  const int64_t at = item * strides.batch + row * strides.row + column * strides.column;
  const char* first = (const char*)frame->inputs[operand].buffer + frame->inputs[operand].offset;
  return is_bool ? (float)first[at] : ((const float*)first)[at];
}

static float score_of(const Attention* job, const marquet_frame* frame, int64_t item, int64_t query,
                      int64_t key) {
  float score = 0;
  for (int64_t i = 0; i < job->depth; ++i)
    score += element(job, frame, kQuery, 0, item, query, i) * element(job, frame, kKey, 0, item, i, key);
  int mask = kMasks;
  for (const marquet_score_op* op = job->score_ops; op < job->score_ops + job->score_op_count; ++op) {
    if (op->kind == MARQUET_SCORE_SCALE) {
      score *= op->number;
    } else if (op->kind == MARQUET_SCORE_TANH) {
      score = tanhf(score);
    } else if (op->kind == MARQUET_SCORE_ADD) {
      score += element(job, frame, mask++, 0, item, query, key);
    } else if ((element(job, frame, mask++, 1, item, query, key) != 0) ==
               (op->kind == MARQUET_SCORE_FILL_WHERE)) {
      score = op->number;
    }
  }
  return score;
}

static marquet_error* attend(void* self, const marquet_frame* frame) {
  const Attention* job = self;
  float* y = (float*)((char*)frame->outputs[0].buffer + frame->outputs[0].offset);
  for (int64_t row = 0; row < job->batch * job->queries; ++row) {
    const int64_t item = row / job->queries;
    float weights[kMostKeys], sum = 0;
    for (int64_t key = 0; key < job->keys; ++key)
      sum += weights[key] = expf(score_of(job, frame, item, row % job->queries, key));
    for (int64_t column = 0; column < job->width; ++column, ++y) {
      *y = 0;
      for (int64_t key = 0; key < job->keys && (sum > 0 || !job->zeroes_nan); ++key)
        *y += weights[key] / sum * element(job, frame, kValue, 0, item, key, column);
    }
  }
  return NULL;
}

static void add_attention(marquet_lowering* lowering, const marquet_group* group) {
  const marquet_attention* given = group->attention;
  Attention* job = malloc(sizeof *job);
  *job = (Attention){.batch = size_from_end(group->output, 3),
                     .queries = size_from_end(group->output, 2),
                     .depth = size_from_end(given->query, given->transpose_query ? 2 : 1),
                     .keys = size_from_end(given->key, given->transpose_key ? 2 : 1),
                     .width = size_from_end(group->output, 1),
                     .score_op_count = given->score_op_count,
                     .zeroes_nan = given->zeroes_nan};
  const marquet_value* values[kMostOperands] = {given->query, given->key, given->value};
  const int transposed[kMostOperands] = {given->transpose_query, given->transpose_key,
                                         given->transpose_value};
  int count = kMasks;
  for (int64_t i = 0; i < given->score_op_count; ++i) {
    job->score_ops[i] = *given->score_ops[i];
    if (job->score_ops[i].mask != NULL) values[count++] = job->score_ops[i].mask;
  }
  marquet_operand inputs[kMostOperands];
  for (int i = 0; i < count; ++i) {
    inputs[i] = (marquet_operand){.size = sizeof inputs[i], .value = values[i]};
    job->strides[i] = strides_of(values[i], transposed[i]);
  }
  const marquet_operand output = {.size = sizeof output, .value = group->output};
  const marquet_kernel kernel = {.size = sizeof kernel, .self = job, .run = attend, .destroy = free};
  const marquet_step step = {.size = sizeof step,
                             .name = "grouping_attention",
                             .node_count = group->node_count,
                             .nodes = group->nodes,
                             .input_count = count,
                             .inputs = inputs,
                             .output_count = 1,
                             .outputs = &output,
                             .kernel = &kernel};
  host->add_step(lowering, &step);
}

static marquet_error* supports(void* self, const marquet_node* node) {
  (void)self;
  const marquet_attribute* alpha = host->attribute_or_default(node, "alpha");
  if (alpha != NULL)
    snprintf(alpha_seen, sizeof alpha_seen, "alpha %g, or %g", alpha->reals[0],
             host->real(node, "alpha", -1));
  return NULL;
}

static int32_t accepts(void* self, const marquet_group* group) {
  const Backend* backend = self;
  return group->node_count <= backend->most && strcmp(kGroups[group->kind], backend->refuses) != 0;
}

static marquet_error* lower(void* self, const marquet_partition* partition, marquet_lowering* lowering) {
  (void)self;
  seen[0] = 0;
  for (int64_t n = 0; n < partition->node_count; ++n) {
    const marquet_node* node = partition->nodes[n];
    if (!host->is_open(lowering, node)) continue;
    const marquet_group* group = host->group(lowering, node);
    if (group != NULL) say(group);
    if (group != NULL && group->kind == MARQUET_GROUP_ATTENTION) {
      add_attention(lowering, group);
    } else {
      host->leave(lowering, node);
    }
  }
  return NULL;
}

static marquet_error* create(const marquet_settings* settings, const marquet_backend** result) {
  Backend* backend = calloc(1, sizeof *backend);
  backend->most = 1000;
  backend->table = (marquet_backend){.size = sizeof backend->table,
                                     .self = backend,
                                     .destroy = free,
                                     .supports = supports,
                                     .lower = lower,
                                     .accepts = accepts};
  for (int64_t i = 0; i < settings->option_count; ++i) {
    const char *name = settings->option_names[i], *value = settings->option_values[i];
    if (strcmp(name, "most") == 0) backend->most = strtol(value, NULL, 10);
    if (strcmp(name, "refuses") == 0) snprintf(backend->refuses, sizeof backend->refuses, "%s", value);
    // As a plugin that was built before there were groups.
    if (strcmp(name, "old") == 0) backend->table.size = offsetof(marquet_backend, accepts);
  }
  *result = &backend->table;
  return NULL;
}

const marquet_plugin* marquet_plugin_entry(const marquet_host* given) {
  static const marquet_plugin plugin = {sizeof plugin, MARQUET_PLUGIN_ABI, "grouping", create};
  host = given;
  return MARQUET_HAS(host, attribute_or_default) ? &plugin : NULL;
}
