#pragma once

#include <list>
#include <memory>

#include "runtime/session.hpp"
#include "runtime/stream.hpp"

namespace marquet {

// What runs a model for one Model or Context: it finds a session for each call, and keeps calls in order with
// the runs that were submitted before. Thread-safe.
class Runner : public std::enable_shared_from_this<Runner> {
 public:
  // Whether calls from several threads take turns on one session. Those of a stateful model always do.
  enum class Calls : uint8_t { kTakeTurns, kRunAtOnce };

  Runner(const std::shared_ptr<Engine>& engine, Calls calls);
  // For another signature, on the same variables. The calls that use them keep one order.
  Runner(std::shared_ptr<Engine> engine, const Runner& first);

  bool runs(const Engine& engine) const { return engine_.get() == &engine; }

  Outputs run(const Bindings& inputs, const RunOptions& options);
  void run_into(const Bindings& inputs, const Bindings& outputs);
  void reset();
  std::shared_ptr<Completion> submit(const Bindings& inputs, const RunOptions& options,
                                     Stream::Callback callback);

 private:
  class Loan;
  struct Shared;

  Runner(std::shared_ptr<Engine> engine, std::shared_ptr<Shared> shared, Calls calls);
  Stream& stream();

  std::shared_ptr<Engine> engine_;
  const int depth_;  // How many submitted runs may be in progress.
  std::shared_ptr<Shared> shared_;
  std::unique_ptr<Session> own_;
  std::list<Session> idle_;  // A list, so that giving one back can't fail.
  Stream stateless_stream_;
};

}  // namespace marquet
