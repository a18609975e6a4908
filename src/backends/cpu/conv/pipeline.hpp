#pragma once

// Convolutions and max pools that follow each other, run row by row, so that the images between them are
// never whole and their few rows stay in the core's own cache.

#include <memory>
#include <span>
#include <vector>

#include "backends/cpu/conv/convolution.hpp"
#include "backends/cpu/microkernels/sampling.hpp"

namespace marquet::cpu {

class RowPipeline {
 public:
  static constexpr size_t kMostLayers = 8;

  // Whether the last of these is better run in a pipeline with the others, which are, than after them.
  static bool pays(std::span<const ConvShape> shapes, int threads);

  RowPipeline(Isa isa, int threads) : threads_(threads), sampling_(sampling_kernels(isa)) {}

  std::shared_ptr<const Convolver> add(ConvProblem problem);
  // A pool has the shape of a depthwise convolution, and is never the first layer.
  static bool can_pool(const ConvShape& shape);
  void add_max_pool(const ConvShape& shape);
  int64_t scratch_floats() const { return thread_floats_ * threads_; }
  void bind(const ImageStrides& input);
  // Takes a call for each layer. Only the first has an input, and only the last an output.
  void run(std::span<const ConvCall> calls, float* scratch) const;

 private:
  struct Layer {
    ConvShape shape;
    std::shared_ptr<Convolver> convolver;  // Null for a pool.
    int64_t ring_at;                       // Of its input, in a thread's scratch.
    int64_t scratch_at;
  };

  void append(const ConvShape& shape, std::shared_ptr<Convolver> convolver);
  void pool_row(const ConvShape& shape, const ConvCall& call, int64_t n, int64_t y) const;
  void run_rows(std::span<const ConvCall> calls, int64_t n, int64_t begin, int64_t end) const;

  int threads_;
  const SamplingKernels& sampling_;
  std::vector<Layer> layers_;
  int64_t thread_floats_ = 0;
};

}  // namespace marquet::cpu
