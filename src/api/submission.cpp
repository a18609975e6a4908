#include "marquet/submission.hpp"

#include "runtime/completion.hpp"

namespace marquet {

bool Submission::started() const { return completion_->has_started(); }
bool Submission::done() const { return completion_->is_done(); }
bool Submission::withdraw() const { return completion_->withdraw(); }
void Submission::cancel() const { completion_->cancel(); }

void Submission::wait() const { wait_for(Completion::kNoLimit); }
bool Submission::wait_for(double seconds) const { return completion_->await_done(seconds); }

Outputs Submission::get() const {
  wait();
  return completion_->outputs();
}

}  // namespace marquet
