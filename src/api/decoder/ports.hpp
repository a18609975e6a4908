#pragma once

// Recognises a language model's inputs and outputs: by the names that exporters use, or else by what the
// graph does with them.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/carry.hpp"

namespace marquet::decoding {

// What a step gives an input.
enum class Role : uint8_t {
  kFixed,  // The same tensor at each step, found by its name.
  kIds,
  kMask,
  kPositions,     // Of the step's tokens.
  kPastLength,    // The tokens before the step,
  kTotalLength,   // and after it.
  kLastPosition,  // One less than that.
  kFinalLength,   // The tokens after the last chunk of the prompt.
  kCacheRows,     // The tokens after the step, rounded up.
  kLogitsEnd,     // Where the slices of keep_last_row() end.
  // These two become constants.
  kCacheBranch,
  kLogitsToKeep,
};

using Names = std::span<const std::string>;

Port port_for(const Graph& graph, ValueId value, std::string name);

std::optional<Role> role_by_name(std::string_view name);

// The outputs that are meant as inputs of the next step.
struct CachePorts {
  std::vector<CarriedPair> changing;
  std::vector<CarriedPair> unchanging;  // An encoder's keys and values, which are only handed on.
};
// Throws InvalidInput if one of the `fixed` inputs is a cache that changes.
CachePorts find_caches(const ImportedModel& model, Names fixed);

// Its place among the outputs. Throws Unsupported if there is none, or no input could take ids.
size_t find_logits(const ImportedModel& model, const CachePorts& caches);

// One for each input of a model whose caches are carried and whose first output has the logits. Throws if one
// has none, or none takes ids.
std::vector<Role> find_roles(const ImportedModel& model, Names fixed);

// Whether the model is of a kind that is exported for one token a step, whatever its inputs declare.
bool is_traced_for_one_token(const ImportedModel& model);

}  // namespace marquet::decoding
