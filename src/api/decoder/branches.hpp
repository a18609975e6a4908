#pragma once

// Takes a merged decoder apart. It has two models in the branches of an If: one for the first tokens, and one
// that takes the caches.

#include "api/decoder/ports.hpp"
#include "compile/compiler.hpp"

namespace marquet::decoding {

bool is_merged(const ImportedModel& model);

// Leaves the caches as the branches have them: as inputs and outputs also if the model was loaded with
// `carry`, and in float16 where the file only converts them on their way into the If and out of it.
void expose_caches(ImportedModel& merged, Names fixed);

// Makes constants of the inputs that pick a branch or the number of logits, in any model.
ImportedModel with_switches_set(ImportedModel model, bool uses_cache, const Compiler& compiler);

}  // namespace marquet::decoding
