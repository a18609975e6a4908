#include "backends/cpu/attention/attention.hpp"

#include "backends/cpu/common/operands.hpp"

namespace marquet::cpu {
namespace {

using Role = AttentionHead::Role;

AttentionProblem problem_of(AttentionSizes sizes) {
  sizes.problem.heads = element_count(sizes.batch);
  return sizes.problem;
}

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(std::shared_ptr<const Attention> job, const AttentionSizes& sizes)
      : job_(std::move(job)),
        batch_(sizes.batch),
        problem_(problem_of(sizes)),
        attender_(job_->method, problem_) {}

  int64_t scratch_bytes() const { return attender_.scratch_bytes(); }

  void bind(std::span<const Dims> inputs, std::span<const Dims> outputs) override {
    const size_t roles = job_->roles.size();
    const auto strides_of = [&](size_t role) -> const Dims& {
      return role == Role::kResult ? outputs[0] : inputs[std::max(matrices(role).operand, 0)];
    };
    nest_ = Nest(batch_, {}, roles + 1, [&](size_t role, int axis) {
      const std::vector<Along>& batch = matrices(role).batch;
      return axis < std::ssize(batch) ? batch[axis].in(strides_of(role)) : 0;
    });
    for (size_t role = 0; role < roles; ++role) {
      const Attention::Matrices& own = matrices(role);
      const Dims& strides = strides_of(role);
      // An axis of one element may count as contiguous.
      strides_[role] = {.member = own.member.in(strides),
                        .row = own.row.in(strides),
                        .column = own.column.axis < 0 ? 1 : own.column.in(strides)};
    }
    for (const Role role : {Role::kKey, Role::kValue}) {
      if (matrices(role).row.axis < 0) strides_[role].row = 1;
      if (strides_[role].row != 1 && strides_[role].column != 1) attender_.always_pack();
    }
  }

  void run(const Frame& frame) const override {
    attender_.run(problem_, Finder(*this, frame), frame.scratch<float>());
  }

 private:
  struct Strides {
    int64_t member;
    int64_t row;
    int64_t column;
  };

  class Finder final : public HeadFinder {
   public:
    Finder(const AttentionKernel& kernel, const Frame& frame) : kernel_(kernel), frame_(frame) {}

    void locate(int64_t index, AttentionHead& head) const override {
      const Nest::Tile at = kernel_.nest_.at(index);
      const size_t roles = kernel_.job_->roles.size();
      for (size_t role = 0; role < roles; ++role) {
        const Strides& strides = kernel_.strides_[role];
        head.roles[role] = {start_of(role, at), strides.member, strides.row, strides.column};
      }
      const auto* given = static_cast<const int64_t*>(start_of(roles, at));
      if (given == nullptr) return;
      const int64_t count = std::clamp<int64_t>(*given, 0, INT32_MAX);
      head.keys = std::min(head.keys, count);
      if (kernel_.job_->ends_at_counts) head.offset = count - kernel_.problem_.queries;
    }

   private:
    const void* start_of(size_t role, const Nest::Tile& at) const {
      const Attention::Matrices& matrices = kernel_.matrices(role);
      const int operand = role == Role::kResult ? frame_.input_count : matrices.operand;
      if (operand < 0) return nullptr;
      return frame_.pointer<std::byte>(operand) + kernel_.nest_.offset(role, at) * matrices.element_bytes;
    }

    const AttentionKernel& kernel_;
    const Frame& frame_;
  };

  // The key counts follow the roles.
  const Attention::Matrices& matrices(size_t role) const {
    return role < job_->roles.size() ? job_->roles[role] : job_->key_counts;
  }

  std::shared_ptr<const Attention> job_;
  Dims batch_;
  AttentionProblem problem_;
  Attender attender_;
  Nest nest_;
  std::array<Strides, Role::kMasks + kMostScoreOps> strides_{};
};

}  // namespace

bool add_attention(Lowering& lowering, Step step, Attention attention, MeasureAttention measure) {
  const Isa isa = attention.method.gemm.isa;
  const bool reads_float16 = attention.method.float16_keys || attention.method.float16_values;
  const Resize resize = [job = std::make_shared<const Attention>(std::move(attention)),
                         measure = std::move(measure)](const Shapes& shapes) -> SizedKernel {
    const std::optional<AttentionSizes> sizes = measure(shapes);
    if (!sizes) return {};
    auto kernel = std::make_unique<AttentionKernel>(job, *sizes);
    const int64_t scratch_bytes = kernel->scratch_bytes();
    return {.kernel = std::move(kernel), .scratch_bytes = scratch_bytes};
  };
  return add_step(lowering, std::move(step), reads_float16 ? "attention_f16_cache" : "attention_f32", isa,
                  resize);
}

}  // namespace marquet::cpu
