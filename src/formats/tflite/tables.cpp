// Hash tables, and the other operators that look things up in text models.
//
// TFLite fills a table once and never changes it, so it is a pair of constants that all subgraphs can reach.

#include "formats/tflite/call.hpp"

namespace marquet::tflite {
namespace {

void hashtable(Call& call) {
  constexpr Scalar<int32_t> kNumber{0};
  initialize_as_other_signatures(call);
  call.set(Binding{kNone, formatted("table {}", call.options[kNumber])});
}

std::string handled_table(const Call& call) {
  std::string name = call.binding(0).variable;
  require(name.starts_with("table "), "input 0 is not the handle of a hash table");
  return name;
}

// Later imports into the same table are ignored.
void import_table(Call& call) {
  const std::string name = handled_table(call);
  if (call.scope.import.tables.contains(name)) return;
  const TargetGraph::Table table{call.stored(call.input(1)), call.stored(call.input(2))};
  if (call.scope.frame.role == TargetGraph::kInitializer) {
    call.scope.frame.tables.emplace(name, table);
    return;
  }
  const std::vector<Value>& values = call.builder.graph().values;
  if (!values[table.keys].constant || !values[table.values].constant)
    unsupported("a table whose keys or values are known only at run time is not supported");
  call.scope.import.tables[name] = {values[table.keys].constant, values[table.values].constant};
}

// As vectors. None if nothing has filled it.
std::optional<TargetGraph::Table> table_of(const Call& call) {
  const std::string name = handled_table(call);
  TargetGraph::Table table{};
  if (const auto filled = call.scope.import.tables.find(name); filled != call.scope.import.tables.end()) {
    table = {call.builder.constant(filled->second.keys), call.builder.constant(filled->second.values)};
  } else if (call.scope.frame.tables.contains(name)) {
    table = call.scope.frame.tables[name];
  } else {
    return std::nullopt;
  }
  for (ValueId* list : {&table.keys, &table.values}) {
    if (call.type(*list).rank() != 1) *list = call.reshape(*list, call.ints({-1}));
  }
  return table;
}

void find_in_table(Call& call) {
  const std::optional<TargetGraph::Table> table = table_of(call);
  require(table.has_value(), "nothing has filled its table");
  ValueId otherwise = call.input(2);
  if (call.type(otherwise).count() != 1)
    otherwise = call.slice(call.reshape(otherwise, call.ints({-1})), 0, 0, 1);
  call.set(call.op(Op::kLabelEncoder, {call.input(1), table->keys, table->values, otherwise}));
}

void table_size(Call& call) {
  const std::optional<TargetGraph::Table> table = table_of(call);
  call.set(table ? call.sizes(call.op(Op::kUnique, {table->keys}), 0, 1) : call.ints({0}));
}

// Of keys to find, the table's keys and its rows. A key that is absent gets a row of zeros or empty strings.
void lookup_rows(Call& call) {
  const ValueId rows = call.stored(call.input(2));
  const ValueId count = call.reshape(call.sizes(rows, 0, 1), call.ints({}));
  const auto number = [&](int value) { return call.number(count, value); };
  const ValueId places =
      call.op(Op::kLabelEncoder,
              {call.indices(0), call.list(1), call.op(Op::kRange, {number(0), count, number(1)}), count});
  call.set(
      call.op(Op::kGather, {call.op(Op::kPad, {rows, call.ints({0, 1}), kNone, call.ints({0})}), places}));
  call.set(call.cast(call.op(Op::kLess, {places, count}), DType::kUint8));
}

// Of ids, their places in a sparse tensor, its shape, a weight for each id and the embeddings. Those along
// the sparse tensor's last axis are combined.
void sparse_embedding_lookup(Call& call) {
  enum Combiner : int8_t { kSum, kMean, kRootOfSquares };
  constexpr Scalar<int8_t> kCombiner{0};
  const int combiner = call.options[kCombiner];
  require(combiner >= kSum && combiner <= kRootOfSquares, "the combiner number {} is unknown", combiner);
  const ValueId table = call.input(4);
  const ValueId places = call.slice(call.indices(1), 1, 0, -1);
  const ValueId groups = call.slice(call.list(2), 0, 0, -1);
  require(call.rank(table) >= 2, "the embeddings have shape {}", call.type(table).shape);
  Ints column(call.rank(table), 1);
  column[0] = -1;
  const ValueId weights = call.reshape(call.input(3), call.ints(column));
  const auto summed = [&](ValueId rows) {
    const ValueId zeros =
        call.op(Op::kConstantOfShape, {call.join({groups, call.sizes(rows, 1)}), call.number(rows, 0)});
    return call.op(Op::kScatterND, {zeros, places, rows}, {{"reduction", "add"}});
  };
  ValueId result = summed(call.op(Op::kMul, {call.op(Op::kGather, {table, call.list(0)}), weights}));
  if (combiner != kSum) {
    const ValueId one = call.number(weights, 1);
    const ValueId total = combiner == kMean
                              ? summed(weights)
                              : call.op(Op::kSqrt, {summed(call.op(Op::kMul, {weights, weights}))});
    const ValueId is_empty =
        call.op(Op::kLess, {summed(call.op(Op::kExpand, {one, call.sizes(weights)})), one});
    result = call.op(Op::kDiv, {result, call.op(Op::kWhere, {is_empty, one, total})});
  }
  call.set(result);
}

void skip_gram(Call& call) {
  constexpr Scalar<int32_t> kWords{0}, kMostSkipped{1};
  constexpr Scalar<bool> kShorterToo{2};
  call.emit(Op::kSkipGram, {call.input(0)},
            {{"ngram_size", call.options[kWords]},
             {"max_skip_size", call.options[kMostSkipped]},
             {"include_all_ngrams", int64_t{call.options[kShorterToo]}}});
}

void lsh_projection(Call& call) {
  constexpr Scalar<int8_t> kKind{0};
  const int kind = call.options[kKind];
  require(kind == 1 || kind == 2, "the projection is neither SPARSE nor DENSE");
  call.emit(Op::kLshProjection, {call.input(0), call.stored(call.input(1)), call.optional(2)},
            {{"sparse", int64_t{kind == 1}}});
}

constexpr Operator kTablesOperators[] = {
    {10, "HASHTABLE_LOOKUP", lookup_rows},   {15, "LSH_PROJECTION", lsh_projection, 4},
    {30, "SKIP_GRAM", skip_gram, 18},        {33, "EMBEDDING_LOOKUP_SPARSE", sparse_embedding_lookup, 20},
    {136, "HASHTABLE", hashtable, 107},      {137, "HASHTABLE_FIND", find_in_table},
    {138, "HASHTABLE_IMPORT", import_table}, {139, "HASHTABLE_SIZE", table_size},
};

}  // namespace

std::span<const Operator> table_operators() { return kTablesOperators; }

}  // namespace marquet::tflite
