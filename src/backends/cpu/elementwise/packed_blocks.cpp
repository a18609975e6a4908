// DequantizePacked, whose blocks threads share.

#include "ops/geometry/packed_blocks.hpp"

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"

namespace marquet::cpu {
namespace {

class PackedBlocksKernel final : public Kernel {
 public:
  struct Parameters {
    const BlockFormat* format;
    ValueId output;
    int threads;
  };

  PackedBlocksKernel(const Parameters& given, const Shapes& shapes)
      : format_(*given.format),
        blocks_(element_count(shapes.of(given.output)) / format_.elements),
        threads_(threads_for(blocks_ * format_.elements, 2, given.threads)) {}

  void run(const Frame& frame) const override {
    share_out(threads_, blocks_, [&](int64_t begin, int64_t end, int) {
      const uint8_t* x = frame.input<uint8_t>(0);
      float* y = frame.output<float>();
      for (int64_t block = begin; block < end; ++block)
        format_.decode(x + block * format_.bytes, y + block * format_.elements);
    });
  }

 private:
  BlockFormat format_;
  int64_t blocks_;
  int threads_;
};

}  // namespace

bool lower_packed_blocks(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  const PackedBlocksKernel::Parameters parameters{
      .format = &block_format_of(node), .output = node.outputs[0], .threads = target.threads};
  return is_f32(lowering, node.outputs[0]) &&
         add_step(lowering, {.nodes = {id}, .inputs = {{node.inputs[0]}}, .outputs = {{node.outputs[0]}}},
                  "packed_blocks", Isa::kScalar, resizing<PackedBlocksKernel>(parameters));
}

}  // namespace marquet::cpu
