// Operators that take or make indices.

#include <limits>

#include "formats/tflite/call.hpp"

namespace marquet::tflite {
namespace {

ValueId index_scalar(const Call& call, int64_t value) {
  return call.builder.scalar(DType::kInt64, static_cast<double>(value));
}

ValueId as_scalar(const Call& call, ValueId value) { return call.reshape(value, call.ints({})); }

// 0, 1, ... up to the one element of `size`.
ValueId count_up(const Call& call, ValueId size) {
  return call.op(Op::kRange, {index_scalar(call, 0), as_scalar(call, size), index_scalar(call, 1)});
}

ValueId column(const Call& call, ValueId value) { return call.op(Op::kUnsqueeze, {value, call.ints({-1})}); }

void gather(Call& call) {
  constexpr Scalar<int32_t> kAxis{0}, kBatchAxes{1};
  const ValueId indices = call.indices(1);
  const int64_t batch_axes = call.options[kBatchAxes];
  ValueId table = call.input(0);
  if (dtype_bits(call.type(table).dtype) < 8 && call.declared().dtype == DType::kInt8) {
    table = call.cast(call.stored(table), DType::kInt8);
  }
  call.set(call.op(Op::kGather, {table, indices},
                   {{"axis", call.options[kAxis]},
                    {"batch_dims", batch_axes < 0 ? batch_axes + call.rank(indices) : batch_axes}}));
}

void embedding_lookup(Call& call) {
  ValueId table = call.input(1);
  if (call.declared().dtype == DType::kFloat32 && call.type(table).quantization) {
    table = weights_for(call, call.builder.scalar(DType::kFloat32, 0), table);
  }
  const ValueId rows = call.op(Op::kGather, {table, call.indices(0)});
  call.set(is_float(call.declared().dtype) ? call.cast(call.real(rows), call.declared().dtype) : rows);
}

void gather_nd(Call& call) { call.set(call.op(Op::kGatherND, {call.input(0), call.indices(1)})); }

// Updates that meet add up.
void scatter_nd(Call& call) {
  const ValueId updates = call.stored(call.input(1));
  const ValueId zeros = call.op(Op::kConstantOfShape, {call.list(2), call.number(updates, 0)});
  const bool flags = call.type(updates).dtype == DType::kBool;
  call.set(
      call.op(Op::kScatterND, {zeros, call.indices(0), updates}, {{"reduction", flags ? "max" : "add"}}));
}

void sparse_to_dense(Call& call) {
  ValueId indices = call.indices(0);
  if (call.rank(indices) < 2) indices = call.reshape(indices, call.ints({-1, 1}));
  const ValueId filled =
      call.op(Op::kConstantOfShape, {call.list(1), as_scalar(call, call.stored(call.input(3)))});
  const ValueId values = call.op(Op::kExpand, {call.stored(call.input(2)), call.sizes(indices, 0, 1)});
  call.set(call.op(Op::kScatterND, {filled, indices, values}));
}

// What a segment with no members holds.
double identity_of(std::string_view reduction, DType dtype) {
  if (reduction == "add" || reduction == "mul") return reduction == "add" ? 0 : 1;
  if (is_float(dtype)) return (reduction == "min" ? 1 : -1) * double{std::numeric_limits<float>::max()};
  return static_cast<double>(reduction == "min" ? highest_of(dtype) : lowest_of(dtype));
}

// Rows with a negative id go to an extra first segment, which is then dropped.
void reduce_segments(Call& call, ValueId count) {
  const ValueId data = call.input(0);
  const ValueId ids = call.indices(1);
  const ValueId shape =
      call.join({call.op(Op::kAdd, {count, call.ints({1})}), call.sizes(data, call.rank(ids))});
  const ValueId start = call.op(Op::kConstantOfShape,
                                {shape, call.number(data, identity_of(call.variant, call.type(data).dtype))});
  const ValueId places =
      call.op(Op::kMax, {call.op(Op::kAdd, {ids, index_scalar(call, 1)}), index_scalar(call, 0)});
  const ValueId all = call.op(Op::kScatterND, {start, column(call, places), data},
                              {{"reduction", std::string(call.variant)}});
  call.set(call.slice(all, 0, 1, INT64_MAX));
}

void unsorted_segments(Call& call) { reduce_segments(call, call.list(2)); }

void sorted_segments(Call& call) {
  const ValueId last = call.op(Op::kReduceMax, {call.join({call.list(1), call.ints({-1})})});
  reduce_segments(call, call.op(Op::kAdd, {last, call.ints({1})}));
}

// An index outside the depth, a negative one too, sets nothing.
void one_hot(Call& call) {
  constexpr Scalar<int32_t> kAxis{0};
  const ValueId indices = call.indices(0);
  const int rank = call.rank(indices) + 1;
  const int axis = normalize_axis(call.options[kAxis], rank);
  Ints shape(rank, 1);
  shape[axis] = -1;
  const ValueId classes = call.reshape(count_up(call, call.indices(1)), call.ints(shape));
  const ValueId hot = call.op(Op::kEqual, {call.op(Op::kUnsqueeze, {indices, call.ints({axis})}), classes});
  call.set(call.op(Op::kWhere, {hot, as_scalar(call, call.stored(call.input(2))),
                                as_scalar(call, call.stored(call.input(3)))}));
}

ValueId diagonal_mask(const Call& call, ValueId rows, ValueId columns) {
  return call.op(Op::kEqual, {column(call, count_up(call, rows)), count_up(call, columns)});
}

void matrix_diag(Call& call) {
  const ValueId diagonal = call.stored(call.input(0));
  const ValueId size = call.sizes(diagonal, call.rank(diagonal) - 1);
  call.set(call.op(Op::kWhere,
                   {diagonal_mask(call, size, size), column(call, diagonal), call.number(diagonal, 0)}));
}

void matrix_set_diag(Call& call) {
  const ValueId input = call.stored(call.input(0));
  const ValueId diagonal = call.stored(call.input(1));
  const int rank = call.rank(input);
  require(rank >= 2, "the input has shape {}, not a matrix's", call.type(input).shape);
  const ValueId rows = call.sizes(input, rank - 2, rank - 1);
  const ValueId missing = call.op(Op::kSub, {rows, call.sizes(diagonal, rank - 2)});
  const ValueId per_row =
      call.op(Op::kPad, {diagonal, call.join({call.ints({0}), missing}), kNone, call.ints({-1})});
  call.set(call.op(Op::kWhere,
                   {diagonal_mask(call, rows, call.sizes(input, rank - 1)), column(call, per_row), input}));
}

void where(Call& call) {
  call.set(call.transpose(call.op(Op::kNonZero, {call.stored(call.input(0))}), {1, 0}));
}

void unique(Call& call) {
  const auto found =
      call.builder.op_with_outputs(3, Op::kUnique, {call.stored(call.input(0))}, {{"sorted", 0}});
  call.set(found[0]);
  call.set(call.cast(found[2], call.declared(1).dtype));
}

void top_k(Call& call) {
  const auto found = call.builder.op_with_outputs(2, Op::kTopK, {call.stored(call.input(0)), call.list(1)});
  call.set(found[0]);
  call.set(call.cast(found[1], call.declared(1).dtype));
}

void reverse_sequence(Call& call) {
  constexpr Scalar<int32_t> kTimeAxis{0}, kBatchAxis{1};
  const ValueId input = call.input(0);
  const int rank = call.rank(input);
  Ints order{normalize_axis(call.options[kTimeAxis], rank), normalize_axis(call.options[kBatchAxis], rank)};
  require(order[0] != order[1], "the sequence and batch axes are the same");
  for (int axis = 0; axis < rank; ++axis) {
    if (axis != order[0] && axis != order[1]) order.push_back(axis);
  }
  Ints back(rank);
  for (int place = 0; place < rank; ++place) back[order[place]] = place;
  call.set(call.transpose(call.op(Op::kReverseSequence, {call.transpose(input, order), call.list(1)}), back));
}

void dynamic_update_slice(Call& call) {
  const ValueId input = call.input(0);
  call.set(call.op(Op::kUpdateSlice, {input, call.relabel(call.input(1), call.type(input)), call.list(2)}));
}

constexpr Operator kIndexingOperators[] = {
    {7, "EMBEDDING_LOOKUP", embedding_lookup},
    {36, "GATHER", gather, 23},
    {48, "TOPK_V2", top_k},
    {68, "SPARSE_TO_DENSE", sparse_to_dense},
    {85, "ONE_HOT", one_hot, 61},
    {103, "UNIQUE", unique},
    {107, "GATHER_ND", gather_nd},
    {109, "WHERE", where},
    {112, "REVERSE_SEQUENCE", reverse_sequence, 87},
    {113, "MATRIX_DIAG", matrix_diag},
    {115, "MATRIX_SET_DIAG", matrix_set_diag},
    {122, "SCATTER_ND", scatter_nd},
    {125, "SEGMENT_SUM", sorted_segments, 0, Op::kCustom, "add"},
    {151, "DYNAMIC_UPDATE_SLICE", dynamic_update_slice},
    {153, "UNSORTED_SEGMENT_PROD", unsorted_segments, 0, Op::kCustom, "mul"},
    {154, "UNSORTED_SEGMENT_MAX", unsorted_segments, 0, Op::kCustom, "max"},
    {155, "UNSORTED_SEGMENT_SUM", unsorted_segments, 0, Op::kCustom, "add"},
    {157, "UNSORTED_SEGMENT_MIN", unsorted_segments, 0, Op::kCustom, "min"},
};

}  // namespace

std::span<const Operator> indexing_operators() { return kIndexingOperators; }

}  // namespace marquet::tflite
