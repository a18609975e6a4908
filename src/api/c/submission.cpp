#include "marquet/submission.hpp"

#include <cmath>
#include <optional>

#include "api/c/c_api.hpp"

using namespace marquet;
using namespace marquet::c_api;

struct marquet_submission {
  std::optional<Submission>
      submission;  // The handle is made first, so that nothing fails after the run is queued.
};

namespace {

template <class Runner>
void submit(Runner& runner, const marquet_tensors* inputs, const marquet_run_options* options,
            marquet_done_callback on_done, void* user, marquet_submission** submission) {
  DoneCallback callback;
  if (on_done != nullptr) {
    callback = [on_done, user](const Submission& done) {
      const marquet_submission handle{done};
      on_done(user, &handle);
    };
  }
  auto handle = std::make_unique<marquet_submission>();
  handle->submission = runner.submit(needed(inputs, "inputs")->bindings, run_options_of(options), callback);
  if (submission != nullptr) *submission = handle.release();
}

}  // namespace

marquet_status marquet_model_submit(const marquet_model* model, const marquet_tensors* inputs,
                                    const marquet_run_options* options, marquet_done_callback on_done,
                                    void* user, marquet_submission** submission) {
  return guarded([&] { submit(needed(model, "model")->model, inputs, options, on_done, user, submission); });
}

marquet_status marquet_context_submit(marquet_context* context, const marquet_tensors* inputs,
                                      const marquet_run_options* options, marquet_done_callback on_done,
                                      void* user, marquet_submission** submission) {
  return guarded(
      [&] { submit(needed(context, "context")->context, inputs, options, on_done, user, submission); });
}

void marquet_submission_free(marquet_submission* submission) { delete submission; }

int marquet_submission_started(const marquet_submission* submission) {
  return submission != nullptr && submission->submission->started();
}

int marquet_submission_wait(const marquet_submission* submission, double seconds) {
  return submission == nullptr || submission->submission->wait_for(seconds < 0 ? HUGE_VAL : seconds);
}

marquet_status marquet_submission_get(const marquet_submission* submission, marquet_tensors** outputs) {
  return guarded([&] {
    const Outputs results = needed(submission, "submission")->submission->get();
    if (outputs != nullptr) *outputs = list_of(results).release();
  });
}

int marquet_submission_withdraw(const marquet_submission* submission) {
  return submission != nullptr && submission->submission->withdraw();
}

void marquet_submission_cancel(const marquet_submission* submission) {
  if (submission != nullptr) submission->submission->cancel();
}
