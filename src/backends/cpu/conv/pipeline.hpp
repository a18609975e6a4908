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
  static constexpr size_t kMostStages = 8;

  // Whether the last of these is better run in a pipeline with the others, which are, than after them.
  static bool pays(std::span<const ConvShape> shapes, int threads);

  explicit RowPipeline(const ConvOptions& options)
      : options_(options), sampling_(sampling_kernels(options.isa)) {}

  // The result lasts as long as the pipeline.
  Convolver& add(const ConvShape& shape, bool has_prologue);
  // A pool has the shape of a depthwise convolution, and is never the first stage.
  static bool can_pool(const ConvShape& shape);
  void add_max_pool(const ConvShape& shape);
  int64_t scratch_floats() const { return thread_floats_ * options_.threads; }
  void bind(const ImageStrides& input);
  // Takes a call for each stage. Only the first has an input, and only the last an output.
  void run(std::span<const ConvCall> calls, float* scratch) const;

 private:
  struct Stage {
    ConvShape shape;
    std::unique_ptr<RowConvolver> convolver;  // Null for a pool.
    int64_t ring_at;                          // Of its input, in a thread's scratch.
    int64_t scratch_at;
  };

  void append(const ConvShape& shape, std::unique_ptr<RowConvolver> convolver);
  void pool_row(const ConvShape& shape, const ConvCall& call, int64_t n, int64_t y) const;
  void run_rows(std::span<const ConvCall> calls, int64_t n, int64_t begin, int64_t end) const;

  ConvOptions options_;
  const SamplingKernels& sampling_;
  std::vector<Stage> stages_;
  int64_t thread_floats_ = 0;
};

}  // namespace marquet::cpu
