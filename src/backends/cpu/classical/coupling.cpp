// PairwiseCoupling, with the rows shared among the threads.

#include "ops/geometry/coupling.hpp"

#include "backends/cpu/common/lowerers.hpp"
#include "backends/cpu/common/nest.hpp"
#include "backends/cpu/common/operands.hpp"

namespace marquet::cpu {
namespace {

class CouplingKernel final : public Kernel {
 public:
  struct Setup {
    ValueId output;
    int threads;
  };

  CouplingKernel(const Setup& setup, const Shapes& shapes)
      : rows_(shapes.of(setup.output)[0]), classes_(shapes.of(setup.output)[1]) {
    // A few rounds of scalar arithmetic.
    constexpr double kPasses = 64;
    threads_ = threads_for(rows_ * classes_ * classes_, kPasses, setup.threads);
  }

  int64_t scratch_bytes() const { return threads_ * room() * int64_t{sizeof(float)}; }

  void run(const Frame& frame) const override {
    const int64_t pairs = classes_ * (classes_ - 1) / 2;
    share_out(threads_, rows_, [&](int64_t first, int64_t end, int worker) {
      for (int64_t row = first; row < end; ++row) {
        couple_pairs(frame.input<float>(0) + row * pairs, classes_, frame.output<float>() + row * classes_,
                     frame.scratch<float>() + worker * room());
      }
    });
  }

 private:
  // With two cache lines between workers.
  int64_t room() const { return coupling_room(classes_) + 32; }

  int64_t rows_;
  int64_t classes_;
  int threads_ = 1;
};

}  // namespace

bool lower_coupling(Lowering& lowering, const Target& target, NodeId id) {
  const Node& node = lowering.node(id);
  if (!is_all_f32(lowering, node)) return false;
  const CouplingKernel::Setup setup{.output = node.outputs[0], .threads = target.threads};
  return add_step(lowering, {.nodes = {id}, .inputs = {{node.inputs[0]}}, .outputs = {{node.outputs[0]}}},
                  "coupling_f32", Isa::kScalar, resizing<CouplingKernel>(setup));
}

}  // namespace marquet::cpu
