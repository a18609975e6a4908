#pragma once

// The fused groups that have steps of their own. Each `accepts` function may throw in place of a no.

#include "lowering.hpp"

namespace opencl {

// Adds the step of a node, or of the group that it has taken in.
using Lowerer = void (*)(Step&);
// Null for a group that its main node's family lowers.
Lowerer lowerer_of(Group group);

bool accepts_run(Group group);
bool accepts_activation_after_rows(Node main);
bool accepts_attention(Group group);
bool accepts_shuffle(Group group);
void lower_attention_group(Step& step);
void lower_lookup(Step& step);
void lower_shuffle(Step& step);

}  // namespace opencl
