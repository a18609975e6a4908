#include "backends/cpu/movement/copier.hpp"

namespace marquet::cpu {
namespace {

enum Side : uint8_t { kFrom, kTo };

class CopyKernel final : public Kernel {
 public:
  CopyKernel(const Target& target, const StridedCopy& copy) : copier_(target, copy) {}

  void run(const Frame& frame) const override {
    copier_.run(frame.input<std::byte>(0), frame.output<std::byte>());
  }

 private:
  Copier copier_;
};

}  // namespace

Copier::Copier(const Target& target, const StridedCopy& copy) : kernels_(&copy_kernels(target.isa)) {
  int64_t element = copy.element_bytes;
  nest_ = Nest(copy.shape, order_of(copy.shape, copy.to), 2,
               [&](size_t side, int axis) { return (side == kFrom ? copy.from : copy.to)[axis] * element; });
  // A very short contiguous run moves as one element.
  const int64_t run = nest_.columns() * element;
  if (nest_.column_stride(kFrom) == element && nest_.column_stride(kTo) == element &&
      (run == 2 || run == 4 || run == 8)) {
    Dims sizes(nest_.sizes());
    sizes.back() = 1;
    nest_ = Nest(sizes, {}, {nest_.strides(kFrom), nest_.strides(kTo)});
    element = run;
  }
  if (nest_.column_stride(kFrom) != element && nest_.column_stride(kFrom) != 0)
    nest_.prefer_rows(kFrom, element);
  // Starting a plane costs as much as a few short rows do, so the axis around those takes their place.
  constexpr int64_t kFewRows = 8;
  constexpr int64_t kShortRowBytes = 1024;
  if (nest_.planes() > 1 && nest_.rows() < kFewRows && nest_.columns() * element <= kShortRowBytes &&
      nest_.row_stride(kFrom) != element) {
    const size_t around = nest_.sizes().size() - 3;
    if (nest_.sizes()[around] >= kFewRows) nest_.prefer_rows(kTo, nest_.strides(kTo)[around]);
  }
  plane_ = {nest_.rows(),
            nest_.columns(),
            element,
            nest_.row_stride(kFrom),
            nest_.column_stride(kFrom),
            nest_.row_stride(kTo),
            nest_.column_stride(kTo)};
  function_ = kernels_->choose(plane_);
  threads_ = threads_for(element_count(copy.shape) * copy.element_bytes / 4, 1, target.threads);
}

void Copier::run(const std::byte* from, std::byte* to) const {
  if (threads_ == 1 && nest_.planes() == 1) return function_(plane_, from, to);
  int64_t rows = plane_.rows;
  int64_t columns = plane_.columns;
  if (!Nest::is_shared_evenly(nest_.planes(), threads_)) {
    // Whole cache lines for each thread.
    constexpr int64_t kGrain = 64;
    const auto part_of = [&](int64_t size) {
      return divide_up(size, threads_ * std::clamp<int64_t>(size / (kGrain * threads_), 1, kTasksPerThread));
    };
    if (rows >= kGrain * threads_ || rows >= columns) {
      rows = part_of(rows);
    } else {
      columns = round_up(part_of(columns), kGrain);
    }
  }
  nest_.for_each_tile(threads_, rows, columns, [&](const Nest::Tile& tile, int) {
    CopyPlane part = plane_;
    part.rows = tile.rows;
    part.columns = tile.columns;
    CopyFunction* function =
        part.rows == plane_.rows && part.columns == plane_.columns ? function_ : kernels_->choose(part);
    function(part, from + nest_.offset(kFrom, tile), to + nest_.offset(kTo, tile));
  });
}

std::unique_ptr<Kernel> make_copy_kernel(const Target& target, const StridedCopy& copy) {
  return element_count(copy.shape) == 0 ? nullptr : std::make_unique<CopyKernel>(target, copy);
}

}  // namespace marquet::cpu
