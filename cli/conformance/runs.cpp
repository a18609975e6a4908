#include "conformance/runs.hpp"

#include <algorithm>
#include <future>

#include "conformance/subject.hpp"
#include "text.hpp"

namespace marquet::cli::conformance {
namespace {

constexpr int kStressContexts = 3;
constexpr int kStressRounds = 24;
constexpr int kStressDescriptors = 8;

// Other elements, since the same bytes are read with the axes in reverse order.
Bindings transposed(Bindings inputs) {
  for (Binding& binding : inputs) {
    const TensorView dense = binding.tensor;
    Shape strides;
    int64_t stride = 1;
    for (const int64_t size : dense.shape()) strides.push_back(std::exchange(stride, stride * size));
    binding.tensor = dense.part(TensorView(dense.dtype(), dense.address(), dense.shape(), strides));
  }
  return inputs;
}

// From the fewest to all, each once.
std::vector<Concessions> ladder_to(const Concessions& limits) {
  std::vector<Concessions> ladder;
  for (const Concessions& rung :
       {Concessions{}, Concessions{.batch_of_one = limits.batch_of_one},
        Concessions{.channel_multiple = limits.channel_multiple},
        Concessions{.batch_of_one = limits.batch_of_one, .channel_multiple = limits.channel_multiple},
        limits}) {
    if (std::ranges::count(ladder, rung) == 0) ladder.push_back(rung);
  }
  return ladder;
}

class Runs {
 public:
  Runs(const Case& tried, const Options& options, const Announce& announce)
      : case_(tried), options_(options), announce_(announce) {}

  Verdict all() {
    const int64_t leftovers = case_.effort == Effort::kStress ? Buffers::count_leftovers() : 0;
    Verdict verdict = plain();
    const bool passed_plain = verdict.refusal.empty();
    if (case_.effort >= Effort::kSettings && in_setting(Setting::kSwapped, "constants and inputs swapped"))
      verdict.refusal.clear();
    if (!passed_plain) return verdict;
    if (case_.effort >= Effort::kBuffers) in_setting(Setting::kNeighbours, "beside another backend");
    if (case_.effort >= Effort::kSettings) {
      in_setting(Setting::kWindows, "on windows");
      in_setting(Setting::kOpenShapes, "with an open size");
    }
    if (case_.effort == Effort::kStress) {
      announce_("after the model has ended");
      if (const int64_t kept = Buffers::count_leftovers() - leftovers; kept >= kStressDescriptors)
        throw Error(
            formatted("it still has {} descriptors or mappings of the buffers that it imported", kept));
    }
    return verdict;
  }

 private:
  std::unique_ptr<Subject> load(Setting setting, Twist twist = Twist::kNone) const {
    return std::make_unique<Subject>(case_, concessions_, setting, options_, twist);
  }

  // With the fewest concessions that have the backend take every node, or else any.
  std::unique_ptr<Subject> load_conceding() {
    std::unique_ptr<Subject> best;
    Concessions chosen;
    for (const Concessions& rung : ladder_to(case_.limits)) {
      concessions_ = rung;
      std::unique_ptr<Subject> subject = load(Setting::kPlain);
      if (best && best->takes_part() && !subject->refusal().empty()) continue;
      best = std::move(subject);
      chosen = rung;
      if (best->refusal().empty()) break;
    }
    concessions_ = chosen;
    return best;
  }

  // Memory that is not coherent shows in the second run, and so do leavings of the first.
  void run_twice(const Subject& subject, Context& context, Place place, const std::string& stage) const {
    Buffers buffers(examples_[0], place);
    for (size_t i = 0; i < examples_.size(); ++i) {
      announce_(i == 0 ? stage : stage + ", run again with new data");
      subject.judge(buffers.run(context, examples_[i]), examples_[i]);
    }
  }

  void draw_examples(Subject& subject) { examples_ = {subject.example(0), subject.example(1)}; }

  Verdict plain() {
    announce_("plain");
    std::unique_ptr<Subject> subject = load_conceding();
    if (!subject->takes_part()) return {.refusal = subject->refusal()};
    draw_examples(*subject);
    use(*subject);
    if (case_.twist != Twist::kNone) with_twin(std::move(subject));
    announce_("as the model ends");
    return {.concessions = concessions_};
  }

  void use(Subject& subject) {
    Context context = subject.model().context();
    run_twice(subject, context, Place::kPages, "plain");
    if (case_.effort >= Effort::kBuffers) {
      run_twice(subject, context, Place::kMisaligned, "in misaligned buffers");
      run_twice(subject, context, Place::kPageEnds, "in buffers that end where the memory does");
      run_twice(subject, context, Place::kDescriptorPages, "in a descriptor at an offset");
      run_twice(subject, context, Place::kDescriptorWithinPages,
                "in a descriptor at an offset within a page");
    }
    if (case_.effort >= Effort::kSettings) {
      on_strides(subject, context);
      const bool stresses = case_.effort == Effort::kStress && options_.threads != 1;
      in_contexts(subject, stresses ? kStressContexts : 2, stresses ? kStressRounds : 1);
      announce_("after other contexts have ended");
      subject.run_and_judge(context, examples_[0]);
    }
    // Each takes the number, and perhaps the address, of the one before.
    for (int i = 0; case_.effort == Effort::kStress && i < kStressDescriptors; ++i) {
      announce_("in a new descriptor each time");
      const Example& example = examples_[i % examples_.size()];
      subject.judge(Buffers(example, Place::kDescriptorPages).run(context, example), example);
    }
    subject.expect_still_taking_part();
  }

  void on_strides(Subject& subject, Context& context) const {
    announce_("plain, on strided buffers");
    const Example example = subject.example_of(transposed(examples_[1].inputs));
    subject.run_and_judge(context, example);
    // Kernels are bound to a caller's strides only where copies are forbidden.
    Options strict = options_;
    strict.zero_copy = ZeroCopy::kRequire;
    std::optional<Subject> bound;
    try {
      bound.emplace(case_, concessions_, Setting::kPlain, strict);
      if (!bound->takes_part()) return;
      bound->model().run(example.inputs);
    } catch (const InvalidInput&) {
      return;  // The backend needs a copy of the buffers,
    } catch (const Unsupported&) {
      return;  // or of what passes between it and `reference`.
    }
    Context own = bound->model().context();
    bound->run_and_judge(own, example);
  }

  void in_contexts(Subject& subject, int count, int rounds) const {
    announce_("in several contexts at once");
    std::vector<Example> examples = examples_;
    while (std::ssize(examples) < count) examples.push_back(subject.example(examples.size()));
    std::vector<std::future<void>> running;
    running.reserve(count);
    for (int i = 0; i < count; ++i) {
      // Device simulators are seldom thread-safe.
      running.push_back(
          std::async(options_.threads == 1 ? std::launch::deferred : std::launch::async, [&, i] {
            Context context = subject.model().context();
            for (int round = 0; round < rounds; ++round)
              subject.run_and_judge(context, examples[(i + round) % count]);
          }));
    }
    for (std::future<void>& thread : running) thread.get();
  }

  // All three models share the process and the cache folder.
  void with_twin(std::unique_ptr<Subject> first) const {
    const auto run = [&](const Subject& subject, const Example& example) {
      Context context = subject.model().context();
      subject.run_and_judge(context, example);
    };
    announce_("the second graph");
    const std::unique_ptr<Subject> twin = load(Setting::kPlain, case_.twist);
    if (!twin->takes_part()) return;
    const Example example = twin->example(0);
    run(*twin, example);
    announce_("the first graph, beside the second");
    run(*first, examples_[0]);
    announce_("the second graph, after the first has ended");
    first.reset();
    run(*twin, example);
    if (case_.twist != Twist::kWeights) return;
    announce_("the first graph, loaded again");
    run(*load(Setting::kPlain), examples_[1]);
  }

  // Whether the backend took part.
  bool in_setting(Setting setting, const std::string& stage) {
    announce_(stage);
    const std::unique_ptr<Subject> subject = load(setting);
    if (!subject->takes_part()) return false;
    draw_examples(*subject);
    Context context = subject->model().context();
    run_twice(*subject, context, Place::kPages, stage);
    subject->expect_still_taking_part();
    if (setting == Setting::kOpenShapes && subject->can_grow()) {
      constexpr int64_t kGrowth = 3;
      announce_(stage + ", which grows and shrinks");
      subject->run_and_judge(context, subject->example(0, kGrowth));
      subject->run_and_judge(context, examples_[0]);
    }
    return true;
  }

  const Case& case_;
  const Options& options_;
  const Announce& announce_;
  Concessions concessions_;
  std::vector<Example> examples_;  // For the subject that was loaded last.
};

}  // namespace

Verdict try_case(const Case& tried, const Options& options, const Announce& announce) {
  return Runs(tried, options, announce).all();
}

}  // namespace marquet::cli::conformance
