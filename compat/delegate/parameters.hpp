#pragma once

// A builtin operator's parameters, back in the form that they had in the file.

#include "compat/delegate/graphs.hpp"

namespace marquet::delegate {

// In a written part, the interpreter's subgraphs are numbered from here.
inline constexpr int kFirstCalled = 2;

// Fills in the node's options and calls from its structure of TFLite's builtin_op_data.h. If they can't be
// carried, it leaves `options_kind` 0, and the importer then refuses an operator that reads any. `rank` is
// the first input's, and `is_recent` says that the runtime is TFLite 2.14 or later.
void read_parameters(const void* parameters, size_t rank, bool is_recent, GraphNode& node);

}  // namespace marquet::delegate
