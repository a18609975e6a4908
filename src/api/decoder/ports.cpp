#include "api/decoder/ports.hpp"

#include <algorithm>

#include "api/decoder/caches.hpp"
#include "api/decoder/lookups.hpp"
#include "base/message.hpp"

namespace marquet::decoding {
namespace {

using Words = std::vector<std::string>;

struct KnownNames {
  Role role;
  std::string_view names;  // With a space before and after each.
};
constexpr KnownNames kKnownNames[] = {
    {Role::kIds, " input_ids decoder_input_ids tokens token token_ids input_tokens ids idx "},
    {Role::kMask, " attention_mask decoder_attention_mask attn_mask causal_mask input_mask mask "},
    {Role::kPositions, " position_ids decoder_position_ids cache_position input_pos positions position pos "},
    {Role::kPastLength,
     " past_sequence_length past_sequence_lengths past_seq_len past_length past_len start_pos offset "
     "cache_index write_indices "},
    {Role::kTotalLength, " total_sequence_length total_seq_len total_length nonpad_kv_seqlen "},
    {Role::kLastPosition, " seqlens_k "},
    {Role::kCacheBranch, " use_cache_branch "},
    {Role::kLogitsToKeep, " num_logits_to_keep logits_to_keep "},
};

bool has(Names names, std::string_view name) { return std::ranges::find(names, name) != names.end(); }

// Runs of letters, in lower case, and of digits.
Words words_of(std::string_view name) {
  Words words;
  bool was_letter = false;
  bool was_digit = false;
  for (const char c : name) {
    const char lower = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    const bool is_letter = lower >= 'a' && lower <= 'z';
    const bool is_digit = c >= '0' && c <= '9';
    if ((is_letter && !was_letter) || (is_digit && !was_digit)) words.emplace_back();
    if (is_letter || is_digit) words.back() += lower;
    was_letter = is_letter;
    was_digit = is_digit;
  }
  return words;
}

bool mentions(std::string_view name, std::string_view word) { return has(words_of(name), word); }
bool is_of_encoder(std::string_view name) { return mentions(name, "encoder") || mentions(name, "cross"); }

// What a cache's two names have in common: "0 key" for past_key_values.0.key and present.0.key.
Words stem_of(std::string_view name) {
  constexpr std::string_view kTenses = " past present new next updated in out input output ";
  Words words = words_of(name);
  std::erase_if(words,
                [&](const std::string& word) { return kTenses.find(" " + word + " ") != kTenses.npos; });
  if (words.size() > 2 && words[0] == "key" && words[1] == "values")
    words.erase(words.begin(), words.begin() + 2);
  return words;
}

class CacheFinder {
 public:
  CacheFinder(const ImportedModel& model, Names fixed)
      : model_(model), graph_(model.graph), uses_(graph_), fixed_(fixed) {}

  CachePorts run() {
    for (size_t input = 0; input < model_.inputs.size(); ++input) {
      const std::string& name = model_.inputs[input].name;
      if (!role_by_name(name) && graph_.type(graph_.inputs[input]).is_tensor()) inputs_.push_back(input);
      stems_.push_back(stem_of(name));
    }
    for (size_t output = 0; output < model_.outputs.size(); ++output) {
      if (!mentions(model_.outputs[output].name, "logits")) outputs_.push_back(output);
    }
    std::erase_if(outputs_, [&](size_t output) {
      const Words stem = stem_of(model_.outputs[output].name);
      return pair(output, [&](size_t input) {
        return stems_[input] == stem && graph_.type(graph_.inputs[input]).real_dtype() ==
                                            graph_.type(graph_.outputs[output]).real_dtype();
      });
    });
    std::erase_if(outputs_, [&](size_t output) {
      const ValueId start = updated_input(graph_, uses_, graph_.outputs[output]);
      return pair(output, [&](size_t input) { return graph_.inputs[input] == start && holds_reals(input); });
    });
    // Recurrent states with any names follow each other in the same order on both sides.
    std::erase_if(inputs_, [&](size_t input) {
      const std::string& name = model_.inputs[input].name;
      return has(fixed_, name) || is_of_encoder(name) || !holds_reals(input);
    });
    for (const size_t output : outputs_)
      pair(output, [&](size_t input) { return has_same_fixed_sizes(input, output); });
    return std::move(found_);
  }

 private:
  bool holds_reals(size_t input) const { return is_float(graph_.type(graph_.inputs[input]).real_dtype()); }

  // But for the batch.
  bool has_same_fixed_sizes(size_t input, size_t output) const {
    const TensorType& type = graph_.type(graph_.inputs[input]);
    const TensorType& next = graph_.type(graph_.outputs[output]);
    return type.rank() > 1 && type.dtype == next.dtype && std::ranges::count(type.shape, kUnknown) <= 1 &&
           (type.shape == next.shape || type.shape == model_.outputs[output].declared.shape);
  }

  // With the first free input that fits.
  template <class Fits>
  bool pair(size_t output, Fits fits) {
    const auto found = std::ranges::find_if(inputs_, fits);
    if (found == inputs_.end()) return false;
    const size_t input = *found;
    inputs_.erase(found);
    const std::string& name = model_.inputs[input].name;
    const ValueId before = graph_.inputs[input];
    const ValueId after = graph_.outputs[output];
    const ValueId origin = origin_of(graph_, uses_, after);
    if (has(fixed_, name)) {
      if (updated_input(graph_, uses_, after) != before) return true;
      fail(Fault::kInvalidInput, "input {} is a cache, which the decoder keeps: leave it out of its inputs",
           Quoted{name});
    }
    const bool stays = origin == before || graph_.constant(origin) != nullptr || is_of_encoder(name);
    (stays ? found_.unchanging : found_.changing).push_back({.output = output, .input = input});
    return true;
  }

  const ImportedModel& model_;
  const Graph& graph_;
  const Uses uses_;
  Names fixed_;
  std::vector<Words> stems_;     // Per input.
  std::vector<size_t> inputs_;   // Those that are not yet paired.
  std::vector<size_t> outputs_;  // Likewise.
  CachePorts found_;
};

using Roles = std::vector<std::optional<Role>>;

bool holds_integers(const TensorType& type) { return is_integer(type.real_dtype()) && type.is_tensor(); }

[[noreturn]] void refuse_for_lack_of_ids(const ImportedModel& model) {
  unsupported("a decoder needs an input that takes token ids, such as \"input_ids\", but the inputs are {}",
              quoted_list(names_of(model.inputs)));
}

// The ids index the table whose length is nearest to the logits', or else the longest.
void find_ids(const ImportedModel& model, const Uses& uses, Roles& roles) {
  if (std::ranges::count(roles, Role::kIds) > 0) return;
  const TensorType& logits = model.graph.type(model.graph.outputs[0]);
  const int64_t width = logits.rank() > 0 && logits.shape.back() != kUnknown ? logits.shape.back() : kNoLimit;
  std::optional<size_t> best;
  int64_t least_distance = kNoLimit;
  for (size_t i = 0; i < roles.size(); ++i) {
    const int64_t rows = roles[i] ? kUnknown : rows_indexed_by(model.graph, uses, model.graph.inputs[i]);
    if (rows == kUnknown || std::abs(rows - width) >= least_distance) continue;
    least_distance = std::abs(rows - width);
    best = i;
  }
  for (size_t i = 0; !best && i < roles.size(); ++i) {
    if (role_by_name(model.inputs[i].name) == Role::kIds)
      fail(Fault::kInvalidInput, "the decoder feeds {} itself: leave it out of its inputs",
           Quoted{model.inputs[i].name});
  }
  if (!best) refuse_for_lack_of_ids(model);
  roles[*best] = Role::kIds;
}

// A wrong guess would give wrong logits and no error, so it goes only by what leaves no doubt.
std::optional<Role> role_by_use(const Graph& graph, const Uses& uses, const Port& port, ValueId input) {
  // A shorter table is one of token types.
  constexpr int64_t kLeastPositions = 16;
  const TensorType& type = graph.type(input);
  if (is_of_encoder(port.name) || !holds_integers(type)) return std::nullopt;
  if (rotates_by(graph, uses, input) || rows_indexed_by(graph, uses, input) >= kLeastPositions)
    return Role::kPositions;
  const auto writes_at_input = [&](const Node& node) {
    return node.op == Op::kTensorScatter && node.input(2) != kNone &&
           origin_of(graph, uses, node.inputs[2]) == input;
  };
  if (std::ranges::any_of(graph.nodes, writes_at_input)) return Role::kPastLength;
  if (type.rank() == 2 && port.axis_names.size() == 2 && mentions(port.axis_names[1], "total"))
    return Role::kMask;
  return std::nullopt;
}

void check_type(const Port& port, const TensorType& type, Role role) {
  constexpr int kMostMaskAxes = 4;
  bool fits = type.is_tensor() && !type.quantization;
  if (role == Role::kIds) {
    fits &=
        is_integer(type.dtype) && (!type.ranked || type.rank() == 1 ||
                                   (type.rank() == 2 && (type.shape[0] == 1 || type.shape[0] == kUnknown)));
  } else if (role == Role::kMask) {
    fits &= !type.ranked || (type.rank() >= 1 && type.rank() <= kMostMaskAxes);
  }
  if (role == Role::kFixed || (fits && type.count() != 0)) return;
  unsupported("a decoder feeds one sequence of plain numbers, which input {} ({}) doesn't take",
              Quoted{port.name}, describe(type));
}

}  // namespace

Port port_for(const Graph& graph, ValueId value, std::string name) {
  return {.name = std::move(name), .declared = graph.type(value), .axis_names = {}, .usual_shape = {}};
}

std::optional<Role> role_by_name(std::string_view name) {
  // TFLite's converter writes "serving_default_tokens:0" for a signature's "tokens".
  name = name.substr(0, name.find(':'));
  for (const std::string_view signature : {"serving_default_", "decode_"}) {
    if (name.starts_with(signature)) name.remove_prefix(signature.size());
  }
  const std::string spaced = formatted(" {} ", name);
  for (const KnownNames& known : kKnownNames) {
    if (known.names.find(spaced) != std::string_view::npos) return known.role;
  }
  return std::nullopt;
}

CachePorts find_caches(const ImportedModel& model, Names fixed) { return CacheFinder(model, fixed).run(); }

size_t find_logits(const ImportedModel& model, const CachePorts& caches) {
  const auto could_take_ids = [&](ValueId input) { return holds_integers(model.graph.type(input)); };
  if (std::ranges::none_of(model.graph.inputs, could_take_ids)) refuse_for_lack_of_ids(model);
  std::optional<size_t> first;
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    const TensorType& type = model.graph.type(model.graph.outputs[i]);
    if (!type.is_tensor() || !is_float(type.real_dtype())) continue;
    if (mentions(model.outputs[i].name, "logits")) return i;
    const auto is_paired = [&](const CarriedPair& pair) { return pair.output == i; };
    if (!first && std::ranges::none_of(caches.changing, is_paired) &&
        std::ranges::none_of(caches.unchanging, is_paired))
      first = i;
  }
  if (!first) {
    unsupported("a decoder needs an output of logits, but the outputs are {}{}",
                quoted_list(names_of(model.outputs)),
                model.signatures.size() > 1
                    ? formatted("; try another signature of {}", quoted_list(model.signatures))
                    : "");
  }
  return *first;
}

std::vector<Role> find_roles(const ImportedModel& model, Names fixed) {
  const Graph& graph = model.graph;
  const Uses uses(graph);
  Roles found;
  for (const Port& port : model.inputs)
    found.push_back(has(fixed, port.name) ? Role::kFixed : role_by_name(port.name));
  find_ids(model, uses, found);
  if (std::ranges::count(found, Role::kIds) > 1 || std::ranges::count(found, Role::kMask) > 1) {
    fail(Fault::kInvalidInput,
         "more than one of {} takes token ids or a mask: give the encoder's in the decoder's inputs",
         quoted_list(names_of(model.inputs)));
  }
  std::vector<Role> roles;
  std::vector<std::string> unknown;
  for (size_t i = 0; i < found.size(); ++i) {
    std::optional<Role> role = found[i];
    if (!role) {
      role = role_by_use(graph, uses, model.inputs[i], graph.inputs[i]);
      if (std::ranges::count(found, role) > 0) role.reset();
      found[i] = role;
    }
    if (!role) {
      unknown.push_back(model.inputs[i].name);
      continue;
    }
    check_type(model.inputs[i], graph.type(graph.inputs[i]), *role);
    roles.push_back(*role);
  }
  if (unknown.empty()) return roles;
  fail(Fault::kInvalidInput,
       "the decoder doesn't recognise {} as ids, a mask, positions, a length or a cache. What stays the same "
       "at "
       "each step, such as an encoder's result, must be given in its inputs",
       quoted_list(unknown));
}

// Optimum traces a merged decoder's second branch and an encoder-decoder's decoder_with_past with one token,
// which can leave out the causal mask.
bool is_traced_for_one_token(const ImportedModel& model) {
  const auto is_decoders_cache = [](std::string_view name) {
    return name.starts_with("past_key_values.") && mentions(name, "decoder");
  };
  const auto tells = [&](const Port& port) {
    return role_by_name(port.name) == Role::kCacheBranch || is_decoders_cache(port.name);
  };
  return std::ranges::any_of(model.inputs, tells) ||
         std::ranges::any_of(model.graph.states, [&](const State& state) {
           return is_decoders_cache(model.graph.values[state.before].name);
         });
}

}  // namespace marquet::decoding
