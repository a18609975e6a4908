#include "api/decoder/step_inputs.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "api/decoder/last_row.hpp"
#include "graph/convert.hpp"

namespace marquet::decoding {
namespace {

using Columns = MaskLayout::Columns;

std::string_view last_axis_name(const Port& port) {
  return port.axis_names.empty() ? std::string_view() : port.axis_names.back();
}

// Finite, so that a model may multiply it by 0.
double lowest_real(DType dtype) {
  constexpr double kLowestFloat16 = -65504;
  constexpr double kLowestBfloat16 = -0x1.FEp127;
  if (dtype == DType::kFloat16) return kLowestFloat16;
  return dtype == DType::kBfloat16 ? kLowestBfloat16 : std::numeric_limits<float>::lowest();
}

}  // namespace

MaskLayout mask_layout_of(const StepInput& mask, const StepProgram& program, const DecoderPrograms& programs,
                          int64_t slots) {
  const TensorType& type = mask.port.declared;
  const int64_t width = type.ranked ? type.shape.back() : kUnknown;
  const bool is_opaque =
      programs.has_cache && std::ranges::all_of(programs.caches, [](const CacheForm& form) {
        return form.kind == CacheForm::Kind::kOpaque;
      });
  if (width != kUnknown) {
    if (is_opaque && width == 1) return {.columns = Columns::kStep};
    // A cache of a fixed size that has no slots shifts its entries to the front.
    const auto shifts = [&](const State& state) {
      return std::ranges::count(state.initial.shape(), width - 1) > 0;
    };
    return {.columns = is_opaque && std::ranges::any_of(programs.states, shifts) ? Columns::kWindow
                                                                                 : Columns::kSlots,
            .width = width};
  }
  if (slots > 0) return {.columns = Columns::kSlots, .width = slots};
  const Port& ids = std::ranges::find(program.inputs, Role::kIds, &StepInput::role)->port;
  const bool is_like_ids = !last_axis_name(ids).empty() && last_axis_name(ids) == last_axis_name(mask.port);
  return {.columns = is_opaque && is_like_ids ? Columns::kStep : Columns::kSequence};
}

// Open sizes are 1, but for the last two.
void InputWriter::reshape(int64_t rows, int64_t columns) {
  const TensorType& type = input_->port.declared;
  shape_ = type.shape;
  if (!type.ranked)
    shape_.assign(input_->role == Role::kMask || input_->port.name.ends_with("ids") ? 2 : 1, kUnknown);
  for (size_t back = 1; back <= shape_.size(); ++back) {
    int64_t& size = shape_[shape_.size() - back];
    if (size == kUnknown) size = back == 1 ? columns : back == 2 ? rows : 1;
  }
  if (view_.has_value() && shape_ == view_.shape()) return;
  const int64_t count = element_count(shape_);
  if (count > memory_.count()) {
    view_ = {};
    memory_ = Tensor(type.dtype, {std::max(count, checked_mul(memory_.count(), 2))});
  }
  view_ = TensorView(type.dtype, memory_.address(), shape_);
}

void InputWriter::fill(int64_t first, int64_t count, double value) const {
  if (count <= 0) return;
  const int64_t size = dtype_size(view_.dtype());
  std::byte* start = static_cast<std::byte*>(view_.address()) + first * size;
  convert(DType::kFloat64, &value, view_.dtype(), start, 1);
  for (int64_t done = 1; done < count; done *= 2)
    std::memcpy(start + done * size, start, std::min(done, count - done) * size);
}

void InputWriter::write_sequence(const Step& step, int64_t tokens) {
  reshape(1, tokens);
  const int64_t columns = shape_.empty() ? 1 : shape_.back();
  numbers_.resize(view_.count());
  for (int64_t i = 0; i < view_.count(); ++i) {
    const int64_t column = i % columns;
    const int64_t id = column < std::ssize(step.tokens) ? step.tokens[column] : 0;
    numbers_[i] = input_->role == Role::kIds ? id : step.past + column;
  }
  convert(DType::kInt64, numbers_.data(), view_.dtype(), view_.address(), view_.count());
}

// With more than two axes it has a row for each token and is causal, and one of floats is added to the
// scores.
void InputWriter::write_mask(const Step& step, int64_t tokens) {
  const TensorType& type = input_->port.declared;
  const bool is_causal = type.rank() > 2;
  const int64_t width = layout_.columns == Columns::kSequence ? step.past + tokens
                        : layout_.columns == Columns::kStep   ? tokens
                                                              : layout_.width;
  reshape(is_causal ? tokens : 1, width);
  const bool is_added = is_causal && is_float(type.dtype);
  const double hidden = is_added ? lowest_real(type.dtype) : 0;
  const int64_t rows = is_causal ? shape_[shape_.size() - 2] : 1;
  // The column of position 0.
  const int64_t origin =
      layout_.columns == Columns::kStep || layout_.columns == Columns::kWindow ? width - step.total() : 0;
  for (int64_t row = 0; row * width < view_.count(); ++row) {
    const int64_t seen = rows == 1 ? step.total() : step.past + row % rows + 1;
    const int64_t begin = std::max<int64_t>(origin, 0);
    const int64_t end = std::min(origin + seen, width);
    fill(row * width, begin, hidden);
    fill(row * width + begin, end - begin, is_added ? 0 : 1);
    fill(row * width + end, width - end, hidden);
  }
}

void InputWriter::write_number(int64_t number) {
  reshape(1, 1);
  fill(0, view_.count(), static_cast<double>(number));
}

const TensorView& InputWriter::write(const Step& step) {
  const int64_t tokens = std::max(std::ssize(step.tokens), padded_tokens_);
  switch (input_->role) {
    case Role::kIds:
    case Role::kPositions:
      write_sequence(step, tokens);
      break;
    case Role::kMask:
      write_mask(step, tokens);
      break;
    case Role::kPastLength:
      write_number(step.past);
      break;
    case Role::kTotalLength:
      write_number(step.total());
      break;
    case Role::kLastPosition:
      write_number(step.total() - 1);
      break;
    case Role::kFinalLength:
      write_number(step.final_length);
      break;
    case Role::kCacheRows:
      write_number(step.cache_rows);
      break;
    case Role::kLogitsEnd:
      write_number(step.is_last() ? kWithLogits : kWithoutLogits);
      break;
    case Role::kFixed:
    case Role::kCacheBranch:
    case Role::kLogitsToKeep:
      break;
  }
  return view_;
}

}  // namespace marquet::decoding
