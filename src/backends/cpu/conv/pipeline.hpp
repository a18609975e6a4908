#pragma once

// Convolutions and max pools that follow each other, run row by row, so that the images between them are
// never whole and their few rows stay in the core's own cache.

#include <memory>
#include <span>
#include <vector>

#include "backends/cpu/conv/convolution.hpp"
#include "backends/cpu/microkernels/float16.hpp"
#include "backends/cpu/microkernels/sampling.hpp"

namespace marquet::cpu {

// A pool has the shape of a depthwise convolution.
struct LayerShape : ConvShape {
  int64_t element_bytes = sizeof(float);  // Of the input.
};

class RowPipeline {
 public:
  static constexpr size_t kMostLayers = 8;

  // Whether the last of these is better run in a pipeline with the others, which are, than after them.
  static bool pays(std::span<const LayerShape> shapes, int threads);
  // Whether the layer can read its input from a ring of rows, as all but the first must.
  static bool reads_rings(const ConvShape& shape);
  static bool can_pool(const ConvShape& shape);

  RowPipeline(Isa isa, std::span<const LayerShape> shapes, int threads);

  // Each of the shapes gets one of these in turn. A convolver must have been planned `by_rows`, and a pool is
  // of floats or halves and never the first layer.
  void add(std::shared_ptr<Convolver> convolver);
  void add_max_pool() { add(nullptr); }
  // Has it also average each channel of each image that it makes, which must be of float32.
  void add_means() { averages_ = true; }

  int64_t scratch_bytes() const;
  void bind(const ImageStrides& input);
  // Takes a call for each layer. Only the first has an input, and only the last an output.
  void run(std::span<const ConvCall> calls, uint8_t* scratch, float* means) const;

 private:
  struct Layer {
    LayerShape shape;
    std::shared_ptr<Convolver> convolver{};  // Null for a pool.
    int64_t ring_at = 0;                     // Of its input, in a thread's scratch.
    int64_t scratch_at = 0;
  };
  // Where a thread stopped. If its next share starts there, its rings still hold the rows that that needs.
  struct Progress {
    int64_t image;
    int64_t next_rows[kMostLayers];
  };

  void run_rows(std::span<const ConvCall> calls, int64_t end, Progress& progress, float* row_means) const;

  const SamplingKernels& sampling_;
  const Float16Kernels* halves_;
  int threads_;
  int64_t shares_;
  std::vector<Layer> layers_;
  size_t added_ = 0;
  int64_t thread_bytes_ = round_up(sizeof(Progress), kScratchBytes);
  bool averages_ = false;
};

}  // namespace marquet::cpu
