// RotaryEmbedding, and what writes tokens into a cache: TensorScatter, and the first steps of
// GroupQueryAttention.

#include "kernels/rotary.h"

#include "heads.hpp"

namespace opencl {
namespace {

// A step of rotary.cl being put together.
class TokenStep {
 public:
  TokenStep(const Step& owner, Value tokens, Value result, int64_t heads)
      : step_(owner.target, owner.lowering, owner.nodes[0]) {
    take(kA, tokens, Axes::by_head(tokens, heads));
    take(kY, result, Axes::by_head(result, heads));
    std::ranges::copy(shape_by_head(result, heads), parameters.shape);
    parameters.tokens = static_cast<int>(shape_by_head(tokens, heads)[kTokenAxis]);
    step_.follow(tokens);
  }

  // Without positions, the tables have a row for each token of each batch entry, unless the places give them.
  void rotate(Value cosines, Value sines, Value positions) {
    const bool is_by_token = cosines->rank == 3;
    const auto unless_repeated = [](Value value, int axis) {
      return Axes::Axis{.from = value->shape[axis] == 1 ? -1 : axis};
    };
    const Axes table = is_by_token
                           ? Axes({unless_repeated(cosines, 0), {}, unless_repeated(cosines, 1), {.from = 2}})
                           : Axes({{}, {}, {.from = 0}, {.from = 1}});
    take(kC, cosines, table);
    take(kD, sines, table);
    if (positions != nullptr)
      take(kE, positions, Axes({unless_repeated(positions, 0), {}, unless_repeated(positions, 1), {}}));
    parameters.pairs = static_cast<int>(cosines->shape[cosines->rank - 1]);
    parameters.interleaved = step_.nodes[0].integer("interleaved") != 0;
    parameters.table_rows = is_by_token ? parameters.tokens : static_cast<int>(cosines->shape[0]);
    if (!is_by_token)
      complain(message("a position is outside the rotary table of {}", parameters.table_rows));
  }

  void place(Value places, int meaning) {
    if (places == nullptr) return;
    // There is one for each batch entry, on whichever axis.
    const auto longest =
        static_cast<int>(std::max_element(places->shape, places->shape + places->rank) - places->shape);
    need(places->rank == 0 || places->shape[longest] >= count_of(places.shape()),
         "the indices must lie on one axis");
    take(kF, places, Axes({{.from = places->rank == 0 ? -1 : longest}, {}, {}, {}}));
    parameters.places = meaning;
  }

  // The result is a cache, which starts as this one if there is one.
  void update(Value past) {
    parameters.is_cache = 1;
    step_.orders[kY].clear();
    if (past == nullptr) return;
    take(kB, past, Axes::by_head(past, 1));
    parameters.past_rows = static_cast<int>(shape_by_head(past, 1)[kTokenAxis]);
    step_.in_place.set(kB);
  }

  void complain(const std::string& cause) {
    complaint_ = message("{} \"{}\": {}", step_.nodes[0]->op, step_.nodes[0]->name, cause);
  }

  void add() {
    std::unique_ptr<Launch> launch = step_.target.launch("rotary");
    launch->is_wide = true;
    launch->complaint = complaint_;
    step_.describe(parameters.formats);
    const int* shape = parameters.shape;
    const int lanes = step_.target.lanes();
    const int64_t items =
        int64_t{shape[kBatchAxis]} * shape[kHeadAxis] * shape[kTokenAxis] *
        (divide_up(parameters.pairs, lanes) + divide_up(shape[kElementAxis] - 2 * parameters.pairs, lanes));
    launch->on_bind = [items, completed = parameters, axes = axes_](Launch& bound,
                                                                    const Strides& given) mutable {
      for (int slot = 0; slot < kSlots; ++slot)
        std::ranges::copy(axes[slot].strides(given[slot]), completed.strides[slot]);
      bound.configure(completed, items);
    };
    step_.add(parameters.is_cache != 0 ? "cache_f32" : "rotary_f32", std::move(launch));
  }

  Rotary parameters{};

 private:
  void take(int slot, Value value, Axes axes) {
    step_.values[slot] = value;
    axes_[slot] = std::move(axes);
  }

  Step step_;
  std::array<Axes, kSlots> axes_;
  std::string complaint_;
};

void check_rotary(Node node) {
  for (const Value value : {node->inputs[0], node->inputs[1], node->inputs[2], node->outputs[0]})
    need_floats(value);
}

void lower_rotary(Step& step) {
  const Node node = step.nodes[0];
  TokenStep tokens(step, node.input(0), node.output(), node.integer("num_heads"));
  tokens.rotate(node.input(1), node.input(2), node.input(3));
  tokens.parameters.least_position = -tokens.parameters.table_rows;
  tokens.add();
}

void check_scatter(Node node) {
  for (const Value value : {node->inputs[0], node->inputs[1], node->outputs[0]}) need_floats(value);
  need(node.text("mode") != "circular", "a circular cache is not supported");
  const int64_t rank = node->inputs[0]->rank;
  need((rank == 3 || rank == 4) && node.axis() == rank - 2,
       "a cache must have 3 or 4 axes, with its tokens on the last but one");
  const Value starts = node.input(2);
  need(starts == nullptr || starts->dtype == kInt32 || starts->dtype == kInt64,
       "indices must be int32 or int64");
}

void lower_scatter(Step& step) {
  const Node node = step.nodes[0];
  TokenStep tokens(step, node.input(1), node.output(), 1);
  tokens.update(node.input(0));
  if (tokens.parameters.tokens > 0) tokens.place(node.input(2), kStarts);
  tokens.complain(message("{} rows at their index don't fit a cache of {}", tokens.parameters.tokens,
                          tokens.parameters.past_rows));
  tokens.add();
}

}  // namespace

Value add_group_query_tokens(const Step& owner, GroupQueryInput input, int64_t most_length) {
  const Node node = owner.nodes[0];
  const bool rotates = input != kGroupValue && node.input(kGroupCosines) != nullptr;
  const bool is_query = input == kGroupQuery;
  const Value past = node.input(input == kGroupKey ? kGroupPastKey : kGroupPastValue);
  if (is_query && !rotates) return node.input(input);
  if (!is_query && node->output_count == 1) return past;
  const Value result =
      is_query ? owner.lowering.temporary(kFloat32, node.input(input).shape()) : node.output(input);
  TokenStep tokens(owner, node.input(input), result, node.integer(is_query ? "num_heads" : "kv_num_heads"));
  if (rotates) tokens.rotate(node.input(kGroupCosines), node.input(kGroupSines), node.input(kGroupPositions));
  if (!is_query) tokens.update(past);
  tokens.place(node.input(kGroupLengths), kLengths);
  tokens.parameters.most_length = static_cast<int>(most_length);
  tokens.add();
  return result;
}

constexpr Family kRotary{[](Node node) { return node.is("RotaryEmbedding"); }, check_rotary, lower_rotary};
constexpr Family kTensorScatter{[](Node node) { return node.is("TensorScatter"); }, check_scatter,
                                lower_scatter};

}  // namespace opencl
