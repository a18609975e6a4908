#pragma once

// LinearAttention's recurrence. No column of a state depends on another, so a strip of columns that fits the
// first-level cache goes through all the tokens at once.

#include "backends/cpu/microkernels/gemm.hpp"

namespace marquet::cpu {

// The operands' rows are tokens, and the states' are a key's elements.
struct StateStrip {
  int64_t tokens;
  int64_t rows;     // Of the state.
  int64_t columns;  // At most `strip_width`.
  int64_t readers;  // The query heads that share the state. Their queries lie side by side.
  float scale;
  Rows<const float> queries;
  Rows<const float> keys;
  Rows<const float> values;
  Rows<const float> decays;  // Logarithms. May be absent.
  bool decays_by_row;
  Rows<const float> rates;  // Absent unless the rule is a delta rule.
  Rows<const float> past;   // Absent for zeros.
  Rows<float> present;      // May be `past`.
  Rows<float> results;
  int64_t result_spacing;  // From one reader's to the next.
  float* scratch;          // Room for rows * (strip_width + 2).
};

struct LinearAttentionKernels {
  Isa isa;
  int lanes;
  int strip_width;
  void (*advance)(const StateStrip& strip);
};

const LinearAttentionKernels& linear_attention_kernels(Isa cap);

}  // namespace marquet::cpu
