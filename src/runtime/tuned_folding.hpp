#pragma once

#include "compile/compiler.hpp"
#include "ops/folding.hpp"

namespace marquet {

// Folds a large node by running it as a model of its own on `cpu`, in full precision. It is empty for a model
// that doesn't list that backend, so `reference` stays an oracle. It must not outlive the compiler.
Folder tuned_folder(const Compiler& compiler);

}  // namespace marquet
