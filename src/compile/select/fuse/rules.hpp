#pragma once

// The rules of the fusion pass.
//
// A group must hold for a whole size class. So a rule may test a size only for being 0 or 1, or for being
// equal to one that it is broadcast against.

#include <memory>

#include "backend_api/groups.hpp"
#include "backend_api/values.hpp"
#include "compile/select/fuse/pattern.hpp"

namespace marquet::fusion {

using GroupPtr = std::shared_ptr<const Group>;

// A group with this free node in it that the backend has accepted, or null.
using Rule = GroupPtr(const Scope& scope, NodeId id);
Rule attention;
Rule projections;
Rule product;
Rule product_with_prologue;
Rule normalization;
Rule lookup;
Rule epilogue;
Rule shuffle;
Rule elementwise;

// Null if the backend refuses it.
template <class T>
GroupPtr offer(const Scope& scope, T group) {
  return scope.backend.accepts(scope.graph, group) ? std::make_shared<T>(std::move(group)) : nullptr;
}

// Extends the group with nodes that read its result.
inline void append(Group& group, const Match& match) {
  group.nodes.insert(group.nodes.end(), match.nodes.begin(), match.nodes.end());
  group.result = match.result;
}

// Scope::after(), if the nodes' operands are all float32 and the result has the shape of the start.
std::optional<Match> real_after(const Scope& scope, ValueId start, const Pattern& pattern);

// The nodes that apply an activation to a float32 value, if nothing else needs it.
struct Activated {
  Match match;
  Activation activation;
};
std::optional<Activated> activation_after(const Scope& scope, ValueId start);

// The product with the longest epilogue that follows it.
ProductGroup with_epilogue(const Scope& scope, ProductGroup group);

// Whether the value is integers of 8 or 16 bits with one scale, and with a zero point that they can hold.
bool has_one_scale(const Graph& graph, ValueId value);
// The same, for 8 bits.
bool is_quantized_bytes(const Graph& graph, ValueId value);

// The longest function of bytes that starts with the node `first` or, given kNone, that leaves no other
// reader of `input`.
std::optional<LookupGroup> find_lookup(const Scope& scope, ValueId input, NodeId first);

}  // namespace marquet::fusion
