#include "compile/select/fuse/pattern.hpp"

#include <algorithm>

namespace marquet::fusion {
namespace {

int depth_of(const Pattern* pattern) {
  if (pattern == nullptr || pattern->inputs[0] == nullptr) return 0;
  int depth = 0;
  for (const Pattern* input : pattern->inputs) depth = std::max(depth, depth_of(input));
  return depth + 1;
}

bool is_read_once(const Scope& scope, ValueId value) {
  return scope.uses.consumers(value).size() == 1 && !scope.uses.is_output(value);
}

// Matches from a result towards the inputs. It recurses only as deep as the pattern is.
struct Attempt {
  bool matches(const Pattern& pattern, ValueId value, bool is_result) {
    if (value == kNone || (value == start) != (pattern.kind == Pattern::Kind::kStart)) return false;
    if (value == start) {
      ++reads;
      return true;
    }
    if (pattern.kind == Pattern::Kind::kAnyValue) {
      *pattern.found = value;
      return true;
    }
    const NodeId id = scope.uses.producer(value);
    if (id == kNone || (!is_result && !is_read_once(scope, value))) return false;
    const Node& producer = scope.graph.nodes[id];
    if ((pattern.kind == Pattern::Kind::kNode && producer.op != pattern.op) || producer.outputs.size() != 1 ||
        !scope.is_free(id)) {
      return false;
    }
    const bool commutes = pattern.op == Op::kAdd || pattern.op == Op::kMul;
    if (!matches_inputs(pattern, producer, false) && !(commutes && matches_inputs(pattern, producer, true)))
      return false;
    nodes.push_back(id);
    return true;
  }

  // Leaves no trace if it fails.
  bool matches_inputs(const Pattern& pattern, const Node& reader, bool swapped) {
    const size_t nodes_before = nodes.size();
    const size_t reads_before = reads;
    for (size_t i = 0; i < pattern.inputs.size() && pattern.inputs[i] != nullptr; ++i) {
      if (matches(*pattern.inputs[i], reader.input(swapped ? 1 - i : i), false)) continue;
      nodes.resize(nodes_before);
      reads = reads_before;
      return false;
    }
    return true;
  }

  const Scope& scope;
  ValueId start = kNone;
  std::vector<NodeId> nodes{};
  size_t reads = 0;  // Of the start.
};

}  // namespace

bool Scope::is_free(NodeId id) const {
  return id != kNone && groups[id] == nullptr && std::binary_search(nodes.begin(), nodes.end(), id);
}

// All readers of the start and of the values between are in the match, so following any of them leads to its
// result.
std::optional<Match> Scope::after(ValueId start, const Pattern& pattern) const {
  if (uses.is_output(start)) return std::nullopt;
  ValueId result = start;
  for (int left = depth_of(&pattern); left > 0 && !uses.consumers(result).empty(); --left) {
    const Node& reader = graph.nodes[uses.consumers(result).back()];
    if (reader.outputs.empty()) break;
    result = reader.outputs[0];
    Attempt attempt{.scope = *this, .start = start};
    if (attempt.matches(pattern, result, true) && attempt.reads == uses.consumers(start).size())
      return Match{.nodes = std::move(attempt.nodes), .result = result};
  }
  return std::nullopt;
}

std::optional<Match> Scope::before(ValueId result, const Pattern& pattern) const {
  Attempt attempt{.scope = *this};
  if (!attempt.matches(pattern, result, false)) return std::nullopt;
  return Match{.nodes = std::move(attempt.nodes), .result = result};
}

}  // namespace marquet::fusion
