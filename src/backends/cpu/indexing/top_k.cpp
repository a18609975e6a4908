// TopK. A shortlist of each row is sorted, in time linear in the row whatever its values.

#include "backends/cpu/indexing/indices.hpp"
#include "backends/cpu/microkernels/elementwise.hpp"
#include "backends/cpu/microkernels/ranking.hpp"
#include "backends/cpu/reduce/axis_step.hpp"
#include "graph/convert.hpp"
#include "ops/op.hpp"

namespace marquet::cpu {
namespace {

class TopKKernel final : public Kernel {
 public:
  struct Setup {
    const RankingKernels* kernels;
    ValueId input;
    ValueId output;
    DType dtype;
    AxisElement element;
    bool widens;  // Whether each row is first converted to float32.
    Widening* from_float16;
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
        element_bytes_(dtype_size(setup.dtype)) {
    // With twice as many groups as are wanted, about 1.4 times that many elements are listed. A long row can
    // afford more groups, and its list is then shorter in the worst case.
    const int64_t groups = round_up(wanted_ * (length_ >= 256 * wanted_ ? 4 : 2), Shortlist::kGroupMultiple);
    groups_ = 2 * groups <= length_ ? groups : 0;
    const int64_t most = groups_ == 0 ? length_
                                      : wanted_ + (wanted_ + wanted_ / 8) * divide_up(length_, groups_) +
                                            Shortlist::kGroupMultiple;
    room_ = round_up(std::max(std::min(most, length_), groups_), 4);
    worker_items_ =
        2 * room_ + (setup.widens ? round_up(length_, 16) * sizeof(float) / sizeof(KeyedPlace) : 0);
    const int64_t rows = element_count(rows_);
    threads_ = static_cast<int>(
        std::min<int64_t>(rows, threads_for(rows * (length_ + 32 * wanted_), 4, setup.threads)));
  }

  // The groups are counted in 32 bits.
  static bool fits(const Setup& setup, const Shapes& shapes) {
    return shapes.of(setup.input)[setup.axis] <= INT32_MAX;
  }

  int64_t scratch_bytes() const { return checked_mul(worker_items_, sizeof(KeyedPlace) * threads_); }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    nest_ = Nest(rows_, setup_.order, {inputs[0], outputs[0], outputs.back()});
  }

  void run(const Frame& frame) const override {
    nest_.for_each_run(threads_, 1, [&](const Nest::Tile& tile, int worker) {
      with_bits(element_bytes_, [&]<class T>(T) {
        select<T>(frame, tile, frame.scratch<KeyedPlace>() + worker * worker_items_);
      });
    });
  }

 private:
  template <class T>
  void select(const Frame& frame, const Nest::Tile& tile, KeyedPlace* items) const {
    const Rows<const T> x{frame.input<T>(0) + nest_.offset(0, tile), nest_.column_stride(0)};
    const Rows<T> values{frame.output<T>() + nest_.offset(1, tile), nest_.column_stride(1)};
    const Rows<int64_t> places{
        frame.output_count == 1 ? nullptr : frame.output<int64_t>(1) + nest_.offset(2, tile),
        nest_.column_stride(2)};
    const auto report = [&](int64_t row, int64_t rank, int64_t place) {
      values.data[row * values.stride + rank] = x.data[row * x.stride + place];
      if (places.data != nullptr) places.data[row * places.stride + rank] = place;
    };
    if (wanted_ == 1 && !setup_.widens) {
      constexpr int64_t kRowsAtOnce = 64;
      for (int64_t first = 0; first < tile.columns; first += kRowsAtOnce) {
        int64_t found[kRowsAtOnce];
        const int64_t rows = std::min(kRowsAtOnce, tile.columns - first);
        setup_.kernels->search_rows({.element = setup_.element,
                                     .x = {x.from(first, 0).data, x.stride},
                                     .rows = rows,
                                     .columns = length_,
                                     .smallest = setup_.smallest,
                                     .last = false,
                                     .results = found});
        for (int64_t row = 0; row < rows; ++row) report(first + row, 0, found[row]);
      }
      return;
    }
    for (int64_t row = 0; row < tile.columns; ++row) {
      const KeyedPlace* best = rank(x.from(row, 0).data, items, items + room_);
      for (int64_t i = 0, wanted = wanted_; i < wanted; ++i) report(row, i, best[i].place);
    }
  }

  // Returns the row's best elements, in order.
  const KeyedPlace* rank(const void* x, KeyedPlace* items, KeyedPlace* spare) const {
    if (setup_.widens) {
      auto* floats = reinterpret_cast<float*>(spare + room_);
      if (setup_.dtype == DType::kFloat16 && setup_.from_float16 != nullptr) {
        setup_.from_float16(x, 0, {floats}, 1, length_);
      } else {
        convert(setup_.dtype, x, DType::kFloat32, floats, length_);
      }
      x = floats;
    }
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

  Setup setup_;
  Dims rows_;
  int64_t length_;
  int64_t wanted_;
  int64_t element_bytes_;
  int64_t groups_ = 0;
  int64_t room_ = 0;  // For a shortlist's items.
  int64_t worker_items_ = 0;
  int threads_ = 1;
  Nest nest_;
};

}  // namespace

bool lower_top_k(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  // Stored integers rank as the real numbers do.
  const TensorType type(lowering.type(node.inputs[0]).dtype, lowering.type(node.inputs[0]).shape);
  const bool widens = dtype_size(type.dtype) == 2;
  const std::optional<AxisElement> element = widens ? AxisElement::kFloat32 : axis_element_of(type);
  if (!element || !stores_alike(lowering, node.inputs[0], node.outputs[0])) return false;
  const int axis = normalize_axis(node.integer("axis"), type.rank());
  const TopKKernel::Setup setup{
      .kernels = &ranking_kernels(target.isa),
      .input = node.inputs[0],
      .output = node.outputs[0],
      .dtype = type.dtype,
      .element = *element,
      .widens = widens,
      .from_float16 = elementwise_kernels(target.isa).from_float16,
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
