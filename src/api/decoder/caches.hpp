#pragma once

// How each state of a language model holds its tokens, which decides how it is rewound and when it is full.

#include "graph/graph.hpp"

namespace marquet::decoding {

struct CacheForm {
  enum class Kind : uint8_t {
    kGrowing,  // It starts empty along `axis`, and has an entry for each token unless it has dropped some.
    kSlots,    // Its size is fixed, and each token has the slot of its position until they are used up.
    kOpaque,   // Anything else, such as a recurrent state.
  };

  Kind kind = Kind::kOpaque;
  int axis = kNone;
  int64_t slots = kUnknown;     // kUnknown if the model leaves it to the caller to size `axis`.
  bool slides = false;          // When its slots are used up it drops old tokens, so it is never full.
  bool has_spare_rows = false;  // It grows ahead of its tokens.

  // Whether a step writes only where nothing reads unless the step succeeds.
  bool needs_no_undo() const { return has_spare_rows || (kind == Kind::kSlots && !slides); }
};

CacheForm form_of(const Graph& graph, const Uses& uses, const State& state);

// The input or state that this value is, with entries appended or overwritten. kNone if there is none.
ValueId updated_input(const Graph& graph, const Uses& uses, ValueId value);

}  // namespace marquet::decoding
