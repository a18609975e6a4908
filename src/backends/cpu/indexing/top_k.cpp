// TopK. A shortlist of each row is sorted, in time linear in the row whatever its values.

#include <cstring>

#include "backends/cpu/microkernels/ranking.hpp"
#include "backends/cpu/reduce/axis_step.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

class TopKKernel final : public Kernel {
 public:
  struct Setup {
    const RankingKernels* kernels;
    ValueId input;
    ValueId output;
    AxisElement element;
    int axis;
    Order order;
    bool smallest;
    int threads;
  };

  TopKKernel(const Setup& setup, const Shapes& shapes)
      : setup_(setup),
        rows_(shapes.of(setup.input)),
        length_(std::exchange(rows_[setup.axis], 1)),
        wanted_(shapes.of(setup.output)[setup.axis]),
        element_bytes_(bytes_of(setup.element)) {
    // With twice as many groups as are wanted, about 1.4 times that many elements are listed. A long row can
    // afford more groups, and its list is then shorter in the worst case.
    const int64_t groups = round_up(wanted_ * (length_ >= 256 * wanted_ ? 4 : 2), Shortlist::kGroupMultiple);
    groups_ = 2 * groups <= length_ ? groups : 0;
    const int64_t most = groups_ == 0 ? length_
                                      : wanted_ + (wanted_ + wanted_ / 8) * divide_up(length_, groups_) +
                                            Shortlist::kGroupMultiple;
    room_ = round_up(std::max(std::min(most, length_), groups_), 4);
    const int64_t rows = element_count(rows_);
    threads_ = static_cast<int>(
        std::min<int64_t>(rows, threads_for(rows * (length_ + 32 * wanted_), 4, setup.threads)));
  }

  // The groups are counted in 32 bits.
  static bool fits(const Setup& setup, const Shapes& shapes) {
    return shapes.of(setup.input)[setup.axis] <= INT32_MAX;
  }

  int64_t scratch_bytes() const { return checked_mul(room_, 2 * sizeof(KeyedPlace) * threads_); }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    nest_ = Nest(rows_, setup_.order, {inputs[0], outputs[0], outputs.back()});
  }

  void run(const Frame& frame) const override {
    nest_.for_each_run(threads_, 1, [&](const Nest::Tile& tile, int worker) {
      KeyedPlace* items = frame.scratch<KeyedPlace>() + worker * 2 * room_;
      const int64_t starts[] = {nest_.offset(0, tile), nest_.offset(1, tile), nest_.offset(2, tile)};
      const int64_t steps[] = {nest_.column_stride(0), nest_.column_stride(1), nest_.column_stride(2)};
      for (int64_t row = 0; row < tile.columns; ++row) {
        const std::byte* x = frame.input<std::byte>(0) + (starts[0] + row * steps[0]) * element_bytes_;
        const KeyedPlace* best = rank(x, items, items + room_);
        std::byte* values = frame.output<std::byte>() + (starts[1] + row * steps[1]) * element_bytes_;
        element_bytes_ == 4   ? pick<4>(x, best, values)
        : element_bytes_ == 8 ? pick<8>(x, best, values)
                              : pick<1>(x, best, values);
        if (frame.output_count == 1) continue;
        int64_t* places = frame.output<int64_t>(1) + starts[2] + row * steps[2];
        for (int64_t i = 0, wanted = wanted_; i < wanted; ++i) places[i] = best[i].place;
      }
    });
  }

 private:
  // Returns the row's best elements, in order.
  const KeyedPlace* rank(const std::byte* x, KeyedPlace* items, KeyedPlace* spare) const {
    const int64_t listed = setup_.kernels->shortlist({.element = setup_.element,
                                                      .smallest = setup_.smallest,
                                                      .x = x,
                                                      .count = length_,
                                                      .wanted = wanted_,
                                                      .groups = groups_,
                                                      .items = items,
                                                      .room = spare});
    if (listed > RankingKernels::kFew) {
      sort_by_key(items, listed, spare, threads_ == 1);
    } else if (listed > 1) {
      setup_.kernels->sort_few(setup_.element, items, listed, spare);
      return spare;
    }
    return items;
  }

  template <int kBytes>
  void pick(const std::byte* x, const KeyedPlace* best, std::byte* values) const {
    for (int64_t i = 0, wanted = wanted_; i < wanted; ++i)
      std::memcpy(values + i * kBytes, x + best[i].place * kBytes, kBytes);
  }

  Setup setup_;
  Dims rows_;
  int64_t length_;
  int64_t wanted_;
  int64_t element_bytes_;
  int64_t groups_ = 0;
  int64_t room_ = 0;  // For a shortlist's items.
  int threads_ = 1;
  Nest nest_;
};

}  // namespace

bool lower_top_k(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  // Stored integers rank as the real numbers do.
  const TensorType type(lowering.type(node.inputs[0]).dtype, lowering.type(node.inputs[0]).shape);
  const std::optional<AxisElement> element = axis_element_of(type);
  if (!element || !stores_alike(lowering, node.inputs[0], node.outputs[0])) return false;
  const int axis = normalize_axis(node.integer("axis"), type.rank());
  const TopKKernel::Setup setup{
      .kernels = &ranking_kernels(target.isa),
      .input = node.inputs[0],
      .output = node.outputs[0],
      .element = *element,
      .axis = axis,
      .order = with_inside(lowering.order(node.inputs[0]), type.rank(), axis_bit(axis)),
      .smallest = node.integer("largest") == 0,
      .threads = target.threads};
  Step step{.nodes = {id}, .inputs = {{setup.input, setup.order, ~axis_bit(axis)}}};
  for (const ValueId output : node.outputs) step.outputs.push_back({output, setup.order, ~axis_bit(axis)});
  return add_step(lowering, std::move(step), typed_stem("top_k", *element), setup.kernels->isa,
                  resizing<TopKKernel>(setup));
}

}  // namespace marquet::cpu
