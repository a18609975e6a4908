/* What the plugin tells the kernels of attention. */
#ifndef MARQUET_OPENCL_ATTENTION_H_
#define MARQUET_OPENCL_ATTENTION_H_

#include "parameters.h"

#define MOST_SCORE_OPS 8
#define MOST_HEAD_SIZE 256

/* A GPU's work-group is TEAMS teams of TEAM_SIZE work-items. It takes KEY_BLOCK keys at a time, and their
 * elements in chunks, of which a team's work-items have a vector of four each. */
#define TEAMS 8
#define TEAM_SIZE 8
#define KEY_BLOCK 32
#define CHUNK 32

enum {
  kScaleScores, /* By `number`. */
  kAddMask,
  kTanhScores,
  kKeepWhere, /* The scores where the mask is false become `number`. */
  kFillWhere, /* Those where it is true do. */
  kCapScores  /* number * tanh(score / number), but a hidden key stays hidden. */
};

typedef struct {
  int kind;
  float number;
  int slot; /* Of the mask. */
} ScoreOp;

/* What slot f's count for a batch entry means, besides that the keys from there on are hidden. */
enum {
  kNoCounts,
  kCountsHide,
  kCountsEndQueries, /* The last query is level with the last key. */
  kCountsAreLengths  /* So too, unless there are fewer keys than queries. It must be from 1 to `keys`. */
};

/* A problem for each head of keys, whose rows are its queries, each for `sharers` heads of queries in turn.
 * The rows of slots b and c are keys, and the columns of a mask are. */
typedef struct {
  Nest heads; /* These three go through the heads in one order. */
  Nest key_heads;
  Nest value_heads;
  int sharer_strides[kSlots];
  int row_strides[kSlots];
  int column_strides[kSlots];
  Format formats[kSlots];
  int sharers;
  int queries;
  int keys;
  int depth;
  int width;
  int op_count;
  ScoreOp ops[MOST_SCORE_OPS];
  int counts;
  int past; /* The key that the first query is level with. */
  int causal;
  int window;    /* If not negative, how many keys a query sees up to and with its own. */
  int has_sinks; /* In slot e: a score that adds to the softmax's denominator alone. */
  int zeroes_hidden_rows;
  int zeroes_nan;
  /* With more than one part of the keys, y takes each part's sums, not yet divided. The largest score and the
   * denominator follow each row. */
  int parts;
  int part_stride;
} Attention;

/* Slot a has the strides of the first part's sums, and slot b those of the start of their row. */
typedef struct {
  Nest nest;
  Format formats[kSlots];
  int width;
  int parts;
  int part_stride;
  int zeroes_hidden_rows;
  int zeroes_nan;
} AttentionParts;

#endif
